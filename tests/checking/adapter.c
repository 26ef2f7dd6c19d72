/* Cases for `--limits small-adapter.txt`. */
#include "twins.h"

#include <sys/resource.h>

CASE(sizes_beyond_the_adapters_are_refused)
{
	struct end a = open_end();
	struct ibv_qp_init_attr_ex attributes = rc_attributes(&a);
	attributes.cap.max_send_wr = 101;
	REFUSED(ibv_create_qp_ex(a.context, &attributes), EINVAL);
	attributes.cap.max_send_wr = attributes.cap.max_recv_wr = 100;
	attributes.cap.max_recv_sge = 5;
	REFUSED(ibv_create_qp_ex(a.context, &attributes), EINVAL);
	attributes.cap.max_recv_sge = 4;
	CHECK(ibv_create_qp_ex(a.context, &attributes) && attributes.cap.max_recv_wr == 100);

	REFUSED(ibv_create_cq(a.context, 1001, NULL, NULL, 0), EINVAL);
	REFUSED(ibv_create_cq(a.context, 8, NULL, NULL, 2), EINVAL);
	CHECK(ibv_create_cq(a.context, 1000, NULL, NULL, 1)->cqe == 1000);
	struct ibv_srq_init_attr srq = { .attr = { .max_wr = 201, .max_sge = 1 } };
	REFUSED(ibv_create_srq(a.pd, &srq), EINVAL);
}

CASE(objects_beyond_the_adapters_count_are_refused_until_one_goes)
{
	struct end a = open_end();
	struct ibv_qp_init_attr_ex attributes = rc_attributes(&a);
	for (int i = 0; i < 6; i++)
		create_qp(&a, attributes);
	REFUSED(ibv_create_qp_ex(a.context, &attributes), ENOMEM);
	CHECK(!ibv_destroy_qp(a.qp));
	create_qp(&a, attributes);
}

CASE(features_that_the_adapter_lacks_are_refused)
{
	struct end a = { 0 }, b = { 0 };
	connect_ends(&a, &b);
	REFUSED(ibv_alloc_mw(a.pd, IBV_MW_TYPE_1), EOPNOTSUPP);
	REFUSED(ibv_reg_mr(a.pd, NULL, SIZE_MAX, IBV_ACCESS_ON_DEMAND), EOPNOTSUPP);
	struct ibv_alloc_dm_attr memory = { .length = 64 };
	REFUSED(ibv_alloc_dm(a.context, &memory), EINVAL);
	CHECK(post(&a, IBV_WR_ATOMIC_FETCH_AND_ADD, buffer_of(&a, 8), b.buffer, 0) == EINVAL);
	CHECK(write_to(&a, 64, b.buffer, b.mr->rkey) == IBV_WC_SUCCESS);
}

CASE(a_path_mtu_or_a_read_depth_beyond_the_adapters_is_refused)
{
	struct end a = open_end();
	create_qp(&a, rc_attributes(&a));
	to_init(a.qp);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTR, .path_mtu = IBV_MTU_2048, .dest_qp_num = 9,
				    .ah_attr = own_address(a.context), .max_dest_rd_atomic = 8 };
	int mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
		   IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	CHECK(ibv_modify_qp(a.qp, &attr, mask) == EINVAL);
	attr.path_mtu = IBV_MTU_1024, attr.max_dest_rd_atomic = 9;
	CHECK(ibv_modify_qp(a.qp, &attr, mask) == EINVAL);
	attr.max_dest_rd_atomic = 8;
	CHECK(!ibv_modify_qp(a.qp, &attr, mask));
}

CASE(locked_memory_counts_once_for_each_region)
{
	size_t page = getpagesize();
	struct ibv_pd *pd = ibv_alloc_pd(open_device());
	char *memory = map(4 * page, PROT_READ);
	CHECK(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 4 * page, 4 * page }));
	struct ibv_mr *first = ibv_reg_mr(pd, memory, 3 * page, 0);
	CHECK(first);
	REFUSED(ibv_reg_mr(pd, memory + page - 1, 2, 0), ENOMEM);
	CHECK(!ibv_rereg_mr(first, IBV_REREG_MR_CHANGE_TRANSLATION, pd, memory, 4 * page, 0));
	CHECK(ibv_reg_mr(pd, memory, 4 * page, IBV_ACCESS_ON_DEMAND));
	CHECK(!ibv_dereg_mr(first) && ibv_reg_mr(pd, memory, 4 * page, 0));
}
