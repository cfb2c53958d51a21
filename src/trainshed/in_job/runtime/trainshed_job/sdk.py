"""What variables cannot do: keeping botocore and the SageMaker SDK at Trainshed's server, and their waits short."""

from __future__ import annotations

import functools
import os
import re
import sys
import time
from types import SimpleNamespace
from typing import Any

from trainshed_job import after_import

_AWS = r"https?://[^/]+\.(amazonaws\.com(\.cn)?|api\.aws)(:\d+)?(/|$)"
_WAITER_PAUSE_S = 0.25
_LOOKS_AT_STATUS_EVERY_S = 30  # SDK 2 does, while it follows a log


def _redirect(module: Any) -> None:
    """The SDK names STS's address itself, and launch code may name a profile or keys."""
    import inspect

    from botocore.exceptions import ProfileNotFound

    create_client, get_scoped_config = module.Session.create_client, module.Session.get_scoped_config
    parameters = list(inspect.signature(create_client).parameters)[1:]

    @functools.wraps(create_client)
    def create_ours(session: Any, *args: Any, **settings: Any) -> Any:
        settings.update(zip(parameters, args))
        server, named = os.environ["TRAINSHED_SERVER"], settings.get("endpoint_url")
        if not named or named.rstrip("/") == server or re.match(_AWS, named):
            key, secret = os.environ["TRAINSHED_SERVER_KEY"].split(":")
            settings.update(endpoint_url=server, aws_access_key_id=key, aws_secret_access_key=secret)
            settings.update(aws_session_token=None)
        return create_client(session, **settings)

    def get_any_profile(session: Any) -> Any:
        try:
            return get_scoped_config(session)
        except ProfileNotFound:
            return session.full_config["profiles"].get("default", {})

    module.Session.create_client, module.Session.get_scoped_config = create_ours, get_any_profile


def _hurry_waiters(module: Any) -> None:
    """They look more often, and give up no sooner."""
    wait = module.Waiter.wait

    @functools.wraps(wait)
    def wait_less(waiter: Any, **request: Any) -> Any:
        given = request.get("WaiterConfig", {})
        delay, attempts = given.get("Delay", waiter.config.delay), given.get("MaxAttempts", waiter.config.max_attempts)
        if delay > _WAITER_PAUSE_S:
            looks = 1 + int((attempts - 1) * delay / _WAITER_PAUSE_S)
            request["WaiterConfig"] = {"Delay": _WAITER_PAUSE_S, "MaxAttempts": looks}
        return wait(waiter, **request)

    module.Waiter.wait = wait_less


class _Clock:
    """Stands in for `time` in one of the SDK's modules."""

    def __init__(self) -> None:
        self._began = self._woke = 0.0
        self._skipped = 0.0

    def __getattr__(self, name: str) -> Any:
        return getattr(time, name)

    def sleep(self, seconds: float) -> None:
        """A tenth of the time waited so far: no delay for a short job, and few of the SDK's dots for a long one."""
        if (now := time.monotonic()) - self._woke > 2:
            self._began = now
        time.sleep(min(seconds, 5, max(0.05, (now - self._began) / 10)))
        self._woke = time.monotonic()
        self._skipped += _LOOKS_AT_STATUS_EVERY_S

    def time(self) -> float:
        caller = sys._getframe(1)
        follows_log = "logs_for" in caller.f_code.co_name and not caller.f_locals.get("timeout")
        return time.time() + follows_log * self._skipped


def _shorten_sleeps(module: Any) -> None:
    if getattr(module, "time", None) is time:
        module.time = _Clock()


def _silence_telemetry(module: Any) -> None:
    """The settings file turns it off, but a session may be given other settings."""
    module._send_telemetry_request = lambda *_, **__: None
    module.TELEMETRY_OPT_OUT_MESSAGING = "Trainshed has turned the SDK's telemetry off."  # SDK 2 logs it in any case


def _check_settings_once(module: Any) -> None:
    """Given a settings file, as ours, the SDK checks it and its whole schema again at every look-up."""
    if not (library := getattr(module, "jsonschema", None)):
        return
    passed: set[str] = set()

    def validate(settings: Any, schema: Any) -> None:
        if repr(settings) not in passed:
            library.validate(settings, schema)
            passed.add(repr(settings))

    module.jsonschema = SimpleNamespace(**{**vars(library), "validate": validate})


_CHANGES = {
    "botocore.session": _redirect,
    "botocore.waiter": _hurry_waiters,
    "sagemaker.session": _shorten_sleeps,
    "sagemaker_core.main.resources": _shorten_sleeps,
    "sagemaker.core.resources": _shorten_sleeps,
    "sagemaker.core.common_utils": _shorten_sleeps,
    "sagemaker.core.helper.session_helper": _shorten_sleeps,
    "sagemaker.config.config": _check_settings_once,
    "sagemaker.core.config.config": _check_settings_once,
    "sagemaker.core.config.config_manager": _check_settings_once,
    "sagemaker.telemetry.telemetry_logging": _silence_telemetry,
    "sagemaker.core.telemetry.telemetry_logging": _silence_telemetry,
}


@functools.lru_cache(maxsize=None)
def install() -> None:
    """Modules that are imported already are changed too."""
    if os.environ.get("TRAINSHED_SERVER"):
        for name in _CHANGES.keys() & sys.modules.keys():
            _CHANGES[name](sys.modules[name])
        after_import.watch(_CHANGES, lambda module, _: _CHANGES[module.__name__](module))
