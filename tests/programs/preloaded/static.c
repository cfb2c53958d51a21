// A static program that uses a channel and the model's folder, as one that is written in Go would.
#include <assert.h>
#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

int main(void) {
    char text[20] = {0};
    struct stat status;
    assert(stat("/opt/ml/input/data/train/folder/a", &status) == 0 && status.st_size == strlen("original"));
    assert(!fopen("/opt/ml/input/data/train/absent", "r") && errno == ENOENT);

    int entries = 0;
    for (DIR *listing = opendir("/opt/ml/input/data/train/folder"); readdir(listing);)
        entries++;
    assert(entries == 4);  // with "." and ".."

    FILE *file = fopen("../input/data/train/folder/a", "a");
    assert(fputs(" and more", file) > 0 && fclose(file) == 0);
    assert(unlink("/opt/ml/input/data/train/folder/b") == 0);
    assert(mkdir("/opt/ml/model/saved", 0755) == 0);
    assert(rename("/opt/ml/input/data/train/folder/a", "/opt/ml/model/saved/a") == 0);
    assert(symlink("saved/a", "/opt/ml/output/link") == 0);
    assert(readlink("/opt/ml/output/link", text, sizeof text) == strlen("saved/a") && strcmp(text, "saved/a") == 0);
    return 0;
}
