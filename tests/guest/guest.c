#include "guest.h"

#include <sys/resource.h>

struct ibv_mr *lend(struct end *end, void *memory, size_t length)
{
	struct ibv_mr *mr = ibv_reg_mr(end->pd, memory, length, ALL_ACCESS);
	CHECK(mr);
	return mr;
}

enum ibv_wc_status write_anew(struct end *owner, struct ibv_mr *mr, char *place, uint32_t length)
{
	static struct end writer;
	writer.qp = owner->qp = NULL;
	connect_ends(&writer, owner);
	memset(writer.buffer, 'x', length);
	return write_to(&writer, length, place, mr->rkey);
}

void earn_an_explanation(struct ibv_context *context)
{
	static int size = 1 << 30;
	REFUSED(ibv_create_cq(context, size++, NULL, NULL, 0), EINVAL);
}

int fate_of(void (*body)(void *), void *argument)
{
	int status;
	CHECK(!setrlimit(RLIMIT_CORE, &(struct rlimit){}));
	pid_t child = start_child(body, argument);
	CHECK(waitpid(child, &status, 0) == child);
	return status;
}
