/* A plug-in that uses verbs as it is loaded, while `dlopen` holds the loader's lock. */
#include "../guest.h"

__attribute__((constructor)) static void try_the_device(void)
{
	struct end a = {}, b = {};
	connect_ends(&a, &b);
	send_checked(&a, &b, 'x');
	close_end(&a);
	close_end(&b);
}
