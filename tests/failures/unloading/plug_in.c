#include "../support.h"

/* Starts a long WRITE, and returns the byte that it will set last. */
char *start_writing(void)
{
	enum { SIZE = 4 << 20 };
	struct end a = {}, b = {};
	connect_ends(&a, &b);
	char *source = map(SIZE, PROT_READ | PROT_WRITE), *target = map(SIZE, PROT_READ | PROT_WRITE);
	struct ibv_mr *from = ibv_reg_mr(a.pd, source, SIZE, 0);
	struct ibv_mr *to = ibv_reg_mr(b.pd, target, SIZE, ALL_ACCESS);
	CHECK(from && to);
	source[SIZE - 1] = 1;
	struct ibv_sge everything = { (uintptr_t)source, SIZE, from->lkey };
	CHECK(!post(&a, IBV_WR_RDMA_WRITE, everything, target, to->rkey));
	return target + SIZE - 1;
}
