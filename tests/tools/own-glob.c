// Gives glob its own functions, as GNU make does, and prints whether its lstat was called. Built
// with OLD, it has the glob of before glibc 2.27, which never calls that.
#define _GNU_SOURCE
#include <assert.h>
#include <dirent.h>
#include <glob.h>
#include <stdio.h>
#include <sys/stat.h>

#ifdef OLD
__asm__(".symver glob, glob@" OLD);
#endif

static struct dirent *next(void *directory)
{
	return readdir(directory);
}

static int own_lstat(const char *path, struct stat *about)
{
	puts("lstat");
	return lstat(path, about);
}

int main(void)
{
	glob_t found = { .gl_readdir = next, .gl_stat = stat, .gl_lstat = own_lstat };
	assert(!glob("/dev/null", GLOB_ALTDIRFUNC, NULL, &found));
}
