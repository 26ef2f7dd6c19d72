/* What a runtime with handlers and hooks of its own calls, between faults of its own. */
#include "../guest.h"

/* A peer writes to memory that has been protected, and to memory that has been replaced. */
void lose_registered_memory(void)
{
	static struct end end;
	if (!end.context)
		end = open_end();
	char *memory = map(LENGTH, PROT_READ | PROT_WRITE);
	struct ibv_mr *mr = lend(&end, memory, LENGTH);
	CHECK(write_anew(&end, mr, memory, LENGTH) == IBV_WC_SUCCESS);
	CHECK(!mprotect(memory, LENGTH, PROT_READ));
	CHECK(write_anew(&end, mr, memory, LENGTH) == IBV_WC_REM_ACCESS_ERR);
	CHECK(!munmap(memory, LENGTH));
	CHECK(mmap(memory, LENGTH, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
	CHECK(write_anew(&end, mr, memory, LENGTH) == IBV_WC_REM_ACCESS_ERR && !ibv_dereg_mr(mr));
}

void Java_Host_loseRegisteredMemory(void)
{
	lose_registered_memory();
}
