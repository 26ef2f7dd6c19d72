/* Destroying an object that another still needs is refused, and leaves it working. */
#include "support.h"

CASE(a_domain_is_kept_by_each_kind_of_object_in_it)
{
	struct end end = open_end(), peer = {};
	struct ibv_ah_attr address = own_address(end.context);
	CHECK(ibv_dealloc_pd(end.pd) == EBUSY && !ibv_dereg_mr(end.mr));

	struct ibv_ah *ah = ibv_create_ah(end.pd, &address);
	CHECK(ah && ibv_dealloc_pd(end.pd) == EBUSY && !ibv_destroy_ah(ah));
	struct ibv_mw *mw = ibv_alloc_mw(end.pd, IBV_MW_TYPE_2);
	CHECK(mw && ibv_dealloc_pd(end.pd) == EBUSY && !ibv_dealloc_mw(mw));
	struct ibv_srq *srq = ibv_create_srq(end.pd, &(struct ibv_srq_init_attr){ .attr = { 1, 1, 0 } });
	CHECK(srq && ibv_dealloc_pd(end.pd) == EBUSY && !ibv_destroy_srq(srq));
	connect_ends(&end, &peer);
	CHECK(ibv_dealloc_pd(end.pd) == EBUSY);

	CHECK(end.mr = ibv_reg_mr(end.pd, end.buffer, LENGTH, ALL_ACCESS));
	send_checked(&end, &peer, 'x');
	close_end(&end);
}

CASE(queues_and_their_channel_are_kept_by_what_uses_them)
{
	struct end a = {}, b = open_end_with_channel();
	struct ibv_qp_init_attr_ex attributes = rc_attributes(&b);
	struct ibv_cq *fired, *sends = attributes.send_cq = ibv_create_cq(b.context, 1, NULL, NULL, 0);
	attributes.srq = ibv_create_srq(b.pd, &(struct ibv_srq_init_attr){ .attr = { 1, 1, 0 } });
	CHECK(sends && attributes.srq);
	create_qp(&b, attributes);
	connect_ends(&a, &b);

	CHECK(ibv_destroy_cq(b.cq) == EBUSY && ibv_destroy_cq(sends) == EBUSY);
	CHECK(ibv_destroy_srq(attributes.srq) == EBUSY);
	CHECK(ibv_destroy_comp_channel(b.cq->channel) == EBUSY);

	CHECK(!ibv_req_notify_cq(b.cq, 0));
	send_checked(&a, &b, 'x');
	CHECK(!ibv_get_cq_event(b.cq->channel, &fired, &(void *){ NULL }) && fired == b.cq);
	ibv_ack_cq_events(fired, 1);
	CHECK(!ibv_destroy_qp(b.qp) && !ibv_destroy_srq(attributes.srq) && !ibv_destroy_cq(sends));
	b.qp = NULL;
	close_end(&b);
}

CASE(a_region_is_kept_by_its_window)
{
	struct end a = {}, b = {};
	connect_ends(&a, &b);
	struct ibv_mw *mw = ibv_alloc_mw(b.pd, IBV_MW_TYPE_1);
	struct ibv_mw_bind bind = { .bind_info = { b.mr, (uintptr_t)b.buffer, 8, IBV_ACCESS_REMOTE_WRITE } };
	CHECK(mw && !ibv_bind_mw(b.qp, mw, &bind) && completion(b.cq).status == IBV_WC_SUCCESS);

	CHECK(ibv_dereg_mr(b.mr) == EBUSY);
	send_checked(&a, &b, 'x');
	memset(a.buffer, 'y', 8);
	CHECK(write_to(&a, 8, b.buffer, mw->rkey) == IBV_WC_SUCCESS && is_filled(b.buffer, 8, 'y'));
	CHECK(!ibv_dealloc_mw(mw));
	close_end(&b);
}

CASE(a_queue_pair_is_kept_by_its_multicast_group)
{
	enum { QKEY = 1, GRH = 40, EVERY_MEMBER = 0xffffff };
	const union ibv_gid group = { .raw = { [10] = 0xff, 0xff, 239, 1, 2, 3 } };
	struct end end = open_end();
	struct ibv_qp_init_attr_ex attributes = rc_attributes(&end);
	attributes.qp_type = IBV_QPT_UD;
	attributes.sq_sig_all = 0;
	create_qp(&end, attributes);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = QKEY };
	CHECK(!ibv_modify_qp(end.qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
	move_to(end.qp, IBV_QPS_RTR);
	attr.qp_state = IBV_QPS_RTS;
	CHECK(!ibv_modify_qp(end.qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN));
	CHECK(!ibv_attach_mcast(end.qp, &group, 0));

	CHECK(ibv_destroy_qp(end.qp) == EBUSY);

	struct ibv_ah_attr address = own_address(end.context);
	address.grh.dgid = group;
	struct ibv_send_wr *bad, request = {
		.sg_list = &(struct ibv_sge){ (uintptr_t)"group", 6, 0 }, .num_sge = 1,
		.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE,
		.wr.ud = { ibv_create_ah(end.pd, &address), EVERY_MEMBER, QKEY },
	};
	CHECK(request.wr.ud.ah && !post_receive(&end, buffer_of(&end, LENGTH)));
	CHECK(!ibv_post_send(end.qp, &request, &bad));
	CHECK(completion(end.cq).status == IBV_WC_SUCCESS && !strcmp(end.buffer + GRH, "group"));
	CHECK(!ibv_destroy_ah(request.wr.ud.ah) && !ibv_detach_mcast(end.qp, &group, 0));
	close_end(&end);
}
