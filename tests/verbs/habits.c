/* What libibverbs and Linux do for every device, and programs have come to count on. */
#include "steps.h"

enum { QKEY = 7, GRH = 40 };

/* says: handle field */
CASE(objects_differ_in_their_handles_and_are_not_found_by_a_changed_one)
{
	struct end ends[2];
	struct ibv_srq *srqs[2];
	struct ibv_ah *ahs[2];
	for (int i = 0; i < 2; i++) {
		ends[i] = open_end();
		struct ibv_ah_attr address = own_address(ends[i].context);
		create_qp(&ends[i], rc_attributes(&ends[i]));
		CHECK(srqs[i] = ibv_create_srq(ends[i].pd, &(struct ibv_srq_init_attr){ .attr = { 1, 1, 0 } }));
		CHECK(ahs[i] = ibv_create_ah(ends[i].pd, &address));
	}
#define TRY(first, second, destroy)                                                            \
	CHECK((first)->handle != (second)->handle);                                            \
	CHECK(((first)->handle ^= 1 << 30, destroy(first) == ENOENT));                         \
	CHECK(((first)->handle ^= 1 << 30, !destroy(first)))
	TRY(ahs[0], ahs[1], ibv_destroy_ah);
	TRY(srqs[0], srqs[1], ibv_destroy_srq);
	TRY(ends[0].qp, ends[1].qp, ibv_destroy_qp);
	TRY(ends[0].cq, ends[1].cq, ibv_destroy_cq);
	TRY(ends[0].mr, ends[1].mr, ibv_dereg_mr);
	TRY(ends[0].pd, ends[1].pd, ibv_dealloc_pd);
}

/* says: access is set without its flag */
CASE(the_checks_of_libibverbs_are_made)
{
	struct end end = open_end();
	struct ibv_qp_init_attr_ex attributes = rc_attributes(&end);
	struct ibv_device_attr_ex device;
	struct ibv_ah_attr address;
	CHECK(ibv_rereg_mr(end.mr, IBV_REREG_MR_CHANGE_PD, end.pd, NULL, 0, ALL_ACCESS) == IBV_REREG_MR_ERR_INPUT);
	CHECK(ibv_rereg_mr(end.mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, end.buffer, 0, 0) == IBV_REREG_MR_ERR_INPUT);
	CHECK(ibv_query_device_ex(end.context, &(struct ibv_query_device_ex_input){ 1 }, &device) == EINVAL);
	attributes.qp_type = 77;
	REFUSED(ibv_create_qp_ex(end.context, &attributes), EINVAL);
	CHECK(!ibv_init_ah_from_wc(end.context, 1, &(struct ibv_wc){}, NULL, &address) && !address.is_global);
}

CASE(flags_that_only_permit_something_are_accepted_and_capabilities_are_complete)
{
	enum { ALLOW_CC_UNPROTECTED_ALLOC = 1 << 2, ODP_FLUSH_AND_ATOMIC_WRITE = 3 << 6 };
	struct end end = open_end();
	struct ibv_qp_init_attr_ex attributes = rc_attributes(&end);
	struct ibv_device_attr_ex device;
	attributes.comp_mask |= IBV_QP_INIT_ATTR_CREATE_FLAGS;
	attributes.create_flags = IBV_QP_CREATE_PCI_WRITE_END_PADDING;
	create_qp(&end, attributes);
	CHECK(ibv_alloc_parent_domain(end.context, &(struct ibv_parent_domain_init_attr){
		.pd = end.pd, .comp_mask = ALLOW_CC_UNPROTECTED_ALLOC }));
	CHECK(!ibv_query_device_ex(end.context, NULL, &device));
	uint32_t on_demand = device.odp_caps.per_transport_caps.rc_odp_caps;
	CHECK(!device.odp_caps.general_caps || !(~on_demand & ODP_FLUSH_AND_ATOMIC_WRITE));
}

CASE(receive_queues_round_their_depth_up_and_hold_what_they_report)
{
	struct end end = open_end();
	struct ibv_qp_init_attr_ex attributes = rc_attributes(&end);
	struct ibv_srq_init_attr shared = { .attr = { 100, 1, 0 } };
	struct ibv_recv_wr *bad, request = {};
	attributes.cap.max_recv_wr = 100;
	struct ibv_qp *qp = ibv_create_qp_ex(end.context, &attributes);
	struct ibv_srq *srq = ibv_create_srq(end.pd, &shared);
	CHECK(qp && srq && attributes.cap.max_recv_wr == 128 && shared.attr.max_wr == 127);
	to_init(qp);
	for (int i = 0; i <= 128; i++) {
		CHECK(ibv_post_recv(qp, &request, &bad) == (i < 128 ? 0 : ENOMEM));
		CHECK(ibv_post_srq_recv(srq, &request, &bad) == (i < 127 ? 0 : ENOMEM));
	}
	struct ibv_srq_attr larger = { .max_wr = 200 };
	CHECK(!ibv_modify_srq(srq, &larger, IBV_SRQ_MAX_WR) && larger.max_wr == 255);
	for (int i = 127; i <= 255; i++)
		CHECK(ibv_post_srq_recv(srq, &request, &bad) == (i < 255 ? 0 : ENOMEM));
}

CASE(a_connected_receive_claims_no_network_header)
{
	struct end a = {}, b = {};
	connect_ends(&a, &b);
	CHECK(!post_receive(&b, buffer_of(&b, 8)) && !post(&a, IBV_WR_SEND, buffer_of(&a, 8), NULL, 0));
	struct ibv_wc wc = completion(b.cq);
	CHECK(wc.status == IBV_WC_SUCCESS && wc.byte_len == 8 && !wc.wc_flags);
}

CASE(wall_clock_stamps_are_stable_and_in_order)
{
	struct end a = open_end(), b = {};
	struct ibv_cq_ex *cq = ibv_create_cq_ex(a.context, &(struct ibv_cq_init_attr_ex){
		.cqe = 16, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK });
	CHECK(a.cq = ibv_cq_ex_to_cq(cq));
	connect_ends(&a, &b);
	for (int i = 0; i < 16; i++)
		CHECK(!post(&a, IBV_WR_RDMA_WRITE, buffer_of(&a, 1), b.buffer, b.mr->rkey));
	for (uint64_t i = 0, last = 0; i < 16; i++) {
		while (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){}) == ENOENT)
			usleep(100);
		uint64_t stamp = ibv_wc_read_completion_wallclock_ns(cq);
		CHECK(stamp >= last && stamp == ibv_wc_read_completion_wallclock_ns(cq));
		last = stamp;
		ibv_end_poll(cq);
	}
}

static struct end datagram_end(uint32_t flags)
{
	struct end end = open_end();
	struct ibv_qp_init_attr_ex attributes = rc_attributes(&end);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = QKEY };
	attributes.qp_type = IBV_QPT_UD;
	attributes.sq_sig_all = 0;
	attributes.comp_mask |= IBV_QP_INIT_ATTR_CREATE_FLAGS;
	attributes.create_flags = flags;
	create_qp(&end, attributes);
	CHECK(!ibv_modify_qp(end.qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
	move_to(end.qp, IBV_QPS_RTR);
	attr.qp_state = IBV_QPS_RTS;
	CHECK(!ibv_modify_qp(end.qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN));
	return end;
}

static void send_datagram(struct end *end, struct ibv_ah_attr to, uint32_t qpn, uint32_t length)
{
	struct ibv_sge sge = buffer_of(end, length);
	struct ibv_send_wr *bad, request = {
		.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND, .wr.ud = { ibv_create_ah(end->pd, &to), qpn, QKEY },
	};
	CHECK(!ibv_post_send(end->qp, &request, &bad));
}

CASE(a_datagram_that_is_too_long_costs_neither_the_receive_nor_the_queue_pair)
{
	struct end from = datagram_end(0), to = datagram_end(0);
	CHECK(!post_receive(&to, buffer_of(&to, GRH + 64)));
	send_datagram(&from, own_address(from.context), to.qp->qp_num, 65);
	send_datagram(&from, own_address(from.context), to.qp->qp_num, 64);
	struct ibv_wc wc = completion(to.cq);
	CHECK(wc.status == IBV_WC_SUCCESS && wc.byte_len == GRH + 64);
}

CASE(a_member_that_blocks_loopback_misses_only_its_own_multicast)
{
	struct end members[] = { datagram_end(IBV_QP_CREATE_BLOCK_SELF_MCAST_LB), datagram_end(0) };
	struct ibv_ah_attr group = own_address(members[0].context);
	group.grh.dgid = (union ibv_gid){ .raw = { [10] = 255, 255, 239, 1, 2, 3 } };
	for (int i = 0; i < 2; i++) {
		CHECK(!ibv_attach_mcast(members[i].qp, &group.grh.dgid, 0));
		for (int receives = 0; receives < 2; receives++)
			CHECK(!post_receive(&members[i], buffer_of(&members[i], GRH + 1)));
	}
	for (int i = 0; i < 2; i++) {
		send_datagram(&members[i], group, 0xffffff, 1);
		CHECK(completion(members[1].cq).src_qp == members[i].qp->qp_num);
	}
	CHECK(completion(members[0].cq).src_qp == members[1].qp->qp_num);
}
