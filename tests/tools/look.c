// Looks at the view in each way that the C library has, and prints what two globs find.
#define _GNU_SOURCE
#include <assert.h>
#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define DEVICE "/sys/class/infiniband/rxe0"

int main(void)
{
	struct statx about;
	assert(!statx(AT_FDCWD, DEVICE "/ports/1/state", 0, STATX_TYPE, &about));
	assert(S_ISREG(about.stx_mode));
	assert(!statx(AT_FDCWD, "/dev/infiniband/uverbs0", 0, STATX_TYPE, &about));
	assert(S_ISCHR(about.stx_mode));

	assert(!access("//sys/./class//infiniband/rxe0/", R_OK));
	struct statvfs system;
	assert(!statvfs(DEVICE, &system));
	struct dirent **entries;
	assert(scandirat(AT_FDCWD, DEVICE "/ports", &entries, NULL, alphasort) == 3);
	char text[64] = "";
	assert(readlinkat(AT_FDCWD, DEVICE "/device/net/lo", text, sizeof(text) - 1) > 0);
	assert(!strcmp(text, "/sys/class/net/lo"));
	assert(freopen(DEVICE "/parent", "r", stdin) && fgets(text, sizeof(text), stdin));
	assert(!strcmp(text, "lo\n"));

	glob_t found = { .gl_offs = 2 };
	assert(glob("/sys/class/infiniband/mlx*", 0, NULL, &(glob_t){ 0 }) == GLOB_NOMATCH);
	assert(!glob("/sys/class/infiniband/*/ports/*/state", GLOB_DOOFFS, NULL, &found));
	assert(!glob("/dev/nul?", GLOB_DOOFFS | GLOB_APPEND, NULL, &found));
	for (size_t index = 0; index < found.gl_pathc; index++)
		puts(found.gl_pathv[found.gl_offs + index]);
	globfree(&found);
}
