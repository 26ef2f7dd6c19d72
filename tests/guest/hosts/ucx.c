/* UCX patches the C library's mapping calls, and must still hear of each unmapping. */
#include <ucm/api/ucm.h>

#include "../guest.h"

void lose_registered_memory(void);

static void *volatile block;
static volatile int heard;

static void hear(ucm_event_type_t type, ucm_event_t *event, void *unused)
{
	(void)type, (void)unused;
	heard += (uintptr_t)block - (uintptr_t)event->vm_unmapped.address < event->vm_unmapped.size;
}

CASE(host)
{
	CHECK(ucm_set_event_handler(UCM_EVENT_VM_UNMAPPED, 0, hear, NULL) == UCS_OK);
	lose_registered_memory();
	CHECK(!munmap(block = map(LENGTH, PROT_READ), LENGTH) && heard == 1);
	free(block = malloc(64 * LARGE));
	CHECK(heard == 2);
}
