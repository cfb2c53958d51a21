"""A mirror between real folders that runs one pass at a time. The test plays the script and the agent."""

import os
import time
from pathlib import Path

from trainshed.core.errors import HostLostError
from trainshed.core.reporter import SILENT
from trainshed.storage.checkpoints import notes
from trainshed.storage.checkpoints.mirror import Mirror
from trainshed.storage.checkpoints.places import trees
from trainshed.storage.checkpoints.places.place import open_place
from trainshed.storage.checkpoints.rules.items import Moment
from trainshed.storage.checkpoints.sources import LocalSource
from trainshed.system.paths import JobPaths

from support.shed import until


def held(folder):
    """The text of each file in a folder, without Trainshed's own."""
    texts = {}
    for parent, _, files in os.walk(folder):  # passes over folders that a commit removes meanwhile
        for file in files:
            path = Path(parent, file)
            name = str(path.relative_to(folder))
            if path.is_file() and not name.startswith(".trainshed"):
                texts[name] = path.read_text(errors="replace")
    return texts


def write(folder, files):
    """Write files one after another."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


class Rig:
    """One attempt's hosts, filled from `location` or the place in `root`. Without `is_watched`, there is no inotify."""

    def __init__(self, root, hosts=1, *, is_watched=True, location=None):
        self.store = root / "store"
        attempt = root / f"attempt-{len(list(root.glob('attempt-*')))}"
        self.aside = attempt / "aside"
        self.place = open_place(location or str(self.store), JobPaths(attempt), SILENT)
        self.place.claim()
        names = [f"algo-{number + 1}" for number in range(hosts)]
        self.hosts = [attempt / name for name in names]
        self.folder = self.hosts[0]
        for folder in self.hosts:
            folder.mkdir(parents=True)
            restored = self.place.restore(folder)
            trees.adopt_own_versions(folder, folder.name)
        self.sources = {folder.name: LocalSource(folder, folder.with_suffix(".notes")) for folder in self.hosts}
        self.agents = [notes.AgentNotes(str(folder.with_suffix(".notes"))) for folder in self.hosts]
        self.mirror = Mirror(self.place, self.sources, restored, self.aside)
        if is_watched:
            for source in self.sources.values():
                source.watch()

    def after_a_pass(self):
        """Run one pass of the mirror, and return what the place holds."""
        self.mirror.run_pass()
        return held(self.store)

    def stays(self, seconds):
        """What the place holds after passes for so long."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self.mirror.run_pass()
            time.sleep(0.05)
        return self.after_a_pass()

    def reaches(self, expected):
        """Run passes until the place holds exactly these files."""
        until(lambda: self.after_a_pass() == expected, f"the place holds {expected}", timeout=30)

    def save(self, files, host=0):
        """Write files, and wait until they are published."""
        write(self.hosts[host], files)
        until(lambda: files.items() <= self.after_a_pass().items(), f"{list(files)} are published", timeout=30)

    def note(self, word):
        """Add a word to every host's notes, as its agent would."""
        for agent in self.agents:
            agent.add(word)

    def die(self):
        """End the attempt by the death of its ranks, and return what the place holds."""
        self.note(notes.DIED)
        return self.end(Moment.ENDED)

    def end(self, moment=Moment.COMPLETED):
        """End the attempt with a last pass, and return what the place holds."""
        for agent, folder in zip(self.agents, self.hosts, strict=True):
            agent.end(str(folder))
        self.mirror.run_pass(moment)
        self.unpublished = self.mirror.set_aside_the_rest()
        self.close()
        return held(self.store)

    def lose(self, host):
        """Make a host unreachable from now on."""

        def refuse(**_):
            raise HostLostError("algo", "lost")

        self.sources[self.hosts[host].name].survey = refuse

    def close(self):
        self.place.close()
        for source in self.sources.values():
            source.close()
        for agent in self.agents:
            os.close(agent._descriptor)
        self.agents = []
