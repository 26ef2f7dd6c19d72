/* A region that is changed or watched while a peer writes to it. */
#include "support.h"

static int move_region(struct ibv_mr *mr, struct ibv_pd *pd, int access)
{
	return ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD | IBV_REREG_MR_CHANGE_ACCESS, pd, NULL, 0, access);
}

CASE(a_region_changes_its_domain_under_traffic_whole_or_not_at_all)
{
	enum { WRITES = 15 };
	struct end a = {}, b = {};
	connect_ends(&a, &b);
	struct ibv_pd *other = ibv_alloc_pd(b.context);
	memset(a.buffer, 'x', LENGTH);

	/* Remote writes need local ones, so the first change is invalid, and the others are not. */
	for (int round = 0; round < 20; round++) {
		for (int i = 0; i < WRITES; i++)
			CHECK(!post(&a, IBV_WR_RDMA_WRITE, buffer_of(&a, LENGTH), b.buffer, b.mr->rkey));
		CHECK(move_region(b.mr, other, IBV_ACCESS_REMOTE_WRITE) == IBV_REREG_MR_ERR_INPUT);
		CHECK(b.mr->pd == b.pd);
		CHECK(!move_region(b.mr, b.pd, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
		for (int i = 0; i < WRITES; i++)
			CHECK(completion(a.cq).status == IBV_WC_SUCCESS);
	}

	for (int i = 0; i < WRITES; i++)
		CHECK(!post(&a, IBV_WR_RDMA_WRITE, buffer_of(&a, LENGTH), b.buffer, b.mr->rkey));
	CHECK(!move_region(b.mr, other, ALL_ACCESS) && b.mr->pd == other);
	memset(b.buffer, 0, LENGTH);
	enum ibv_wc_status status = write_to(&a, LENGTH, b.buffer, b.mr->rkey);
	for (int i = 0; i < WRITES && status == IBV_WC_SUCCESS; i++)
		status = completion(a.cq).status;
	CHECK(status == IBV_WC_REM_ACCESS_ERR && is_filled(b.buffer, LENGTH, 0));

	CHECK(ibv_dealloc_pd(other) == EBUSY);
	CHECK(!ibv_dereg_mr(b.mr) && !ibv_dealloc_pd(other));
}

CASE(whoever_sees_the_last_byte_of_a_write_sees_the_rest_at_any_alignment)
{
	struct end a = {}, b = {};
	connect_ends(&a, &b);
	for (char mark = 1; mark <= 64; mark++) {
		size_t length = LENGTH - mark % 8;
		memset(a.buffer, mark, length);
		CHECK(!post(&a, IBV_WR_RDMA_WRITE, buffer_of(&a, length), b.buffer, b.mr->rkey));
		while (__atomic_load_n(&b.buffer[length - 1], __ATOMIC_ACQUIRE) != mark)
			;
		/* Backwards, as the bytes next to the last are the likeliest to be late. */
		while (length--)
			CHECK(b.buffer[length] == mark);
		CHECK(completion(a.cq).status == IBV_WC_SUCCESS);
	}
}
