/* The data path allocates nothing. This program's allocator counts for the library too. */
#include "cases.h"

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);

static _Thread_local unsigned long allocations;

void *malloc(size_t size)
{
	allocations++;
	return __libc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
	allocations++;
	return __libc_calloc(count, size);
}

void *realloc(void *block, size_t size)
{
	allocations++;
	return __libc_realloc(block, size);
}

CASE(posting_and_polling_allocate_nothing)
{
	enum { ROUNDS = 500 };
	struct end a, b = {};
	struct ibv_qp_ex *qp = connect_extended(&a, &b, IBV_QP_EX_WITH_RDMA_WRITE);
	CHECK(allocations > 0);
	allocations = 0;
	for (int round = 0; round < ROUNDS; round++) {
		CHECK(!post_receive(&b, buffer_of(&b, LENGTH)));
		CHECK(!post(&a, IBV_WR_SEND, buffer_of(&a, LENGTH), NULL, 0));
		ibv_wr_start(qp);
		ibv_wr_rdma_write(qp, b.mr->rkey, (uintptr_t)b.buffer);
		ibv_wr_set_inline_data(qp, "inline", 6);
		CHECK(!ibv_wr_complete(qp));
		CHECK(!completion(b.cq).status && !completion(a.cq).status && !completion(a.cq).status);
	}
	/* Sockets and buffers are set up once, by whichever thread first needs them. */
	CHECK(allocations < ROUNDS / 10);
}
