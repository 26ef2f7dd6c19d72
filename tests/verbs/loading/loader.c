/* Opens each library that is named, and prints how many devices it lists. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		void *library = dlopen(argv[i], RTLD_NOW);
		if (!library)
			return puts(dlerror()), 1;
		void *(*list)(int *) = dlsym(library, "rdma_get_devices");
		if (!list)
			list = dlsym(library, "ibv_get_device_list");
		int count = -1;
		if (list)
			list(&count);
		printf("%d\n", count);
	}
	return !dlopen(NULL, RTLD_NOW);
}
