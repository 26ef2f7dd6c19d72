/* Loads a plug-in that uses verbs, and unloads it with its objects open: `loader PLUG_IN`. */
#include <dlfcn.h>

#include "../support.h"

int main(int argc, char **argv)
{
	CHECK(argc == 2 && !dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD));
	for (int round = 0; round < 3; round++) {
		void *plug_in = dlopen(argv[1], RTLD_NOW);
		CHECK(plug_in);
		volatile char *(*start_writing)(void) = dlsym(plug_in, "start_writing");
		volatile char *last_byte = start_writing();
		CHECK(!dlclose(plug_in) && !dlopen(argv[1], RTLD_NOW | RTLD_NOLOAD));
		/* The library's thread, and its handlers for fork and exit, still have their code. */
		while (!*last_byte)
			usleep(1000);
		int status;
		if (!fork())
			exit(0);
		CHECK(wait(&status) > 0 && !status);
	}
	return 0;
}
