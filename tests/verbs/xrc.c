/* The completions of XRC receives end with the queue pair that took them, and with their queue. */
#include <fcntl.h>

#include "steps.h"

struct link {
	struct end sender, receiver;
};

static struct ibv_xrcd *open_domain(struct end *end)
{
	return ibv_open_xrcd(end->context, &(struct ibv_xrcd_init_attr){
		IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT });
}

static struct ibv_srq *shared_queue(struct end *end, struct ibv_xrcd *xrcd, struct ibv_cq *cq)
{
	struct ibv_srq *srq = ibv_create_srq_ex(end->context, &(struct ibv_srq_init_attr_ex){
		.attr = { 1, 1, 0 }, .srq_type = IBV_SRQT_XRC, .pd = end->pd, .xrcd = xrcd, .cq = cq,
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ });
	CHECK(srq);
	return srq;
}

static struct link link_into(struct end *end, struct ibv_xrcd *xrcd)
{
	struct link link = { *end, *end };
	CHECK(link.sender.cq = ibv_create_cq(end->context, 1, NULL, NULL, 0));
	struct ibv_qp_init_attr_ex attributes = rc_attributes(&link.sender);
	attributes.qp_type = IBV_QPT_XRC_SEND;
	create_qp(&link.sender, attributes);
	create_qp(&link.receiver, (struct ibv_qp_init_attr_ex){
		.qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = xrcd });
	connect_ends(&link.sender, &link.receiver);
	return link;
}

/* A receive completes before its message is acknowledged. */
static void deliver(struct link *link, struct ibv_srq *srq, uint64_t id)
{
	struct ibv_recv_wr *bad_receive, receive = { .wr_id = id };
	struct ibv_send_wr *bad, send = { .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED };
	CHECK(!ibv_get_srq_num(srq, &send.qp_type.xrc.remote_srqn));
	CHECK(!ibv_post_srq_recv(srq, &receive, &bad_receive) && !ibv_post_send(link->sender.qp, &send, &bad));
	CHECK(completion(link->sender.cq).status == IBV_WC_SUCCESS);
}

CASE(a_destroyed_or_reset_xrc_queue_pair_takes_its_completions_from_every_queue)
{
	struct end end = open_end();
	struct ibv_xrcd *xrcd = open_domain(&end);
	struct ibv_cq *cqs[] = { end.cq, ibv_create_cq(end.context, 3, NULL, NULL, 0) };
	struct link links[] = { link_into(&end, xrcd), link_into(&end, xrcd), link_into(&end, xrcd) };
	struct ibv_wc wc[3];
	for (int queue = 0; queue < 2; queue++) {
		struct ibv_srq *srq = shared_queue(&end, xrcd, cqs[queue]);
		CHECK(!ibv_destroy_srq(shared_queue(&end, xrcd, cqs[queue])));
		for (int id = 0; id < 3; id++)
			deliver(&links[id], srq, id);
	}
	CHECK(!ibv_destroy_qp(links[0].receiver.qp));
	move_to(links[2].receiver.qp, IBV_QPS_RESET);
	for (int queue = 0; queue < 2; queue++)
		CHECK(ibv_poll_cq(cqs[queue], 3, wc) == 1 && wc[0].wr_id == 1);
}

CASE(a_destroyed_xrc_queue_takes_its_completions_along_and_frees_their_room)
{
	struct end end = open_end();
	struct ibv_xrcd *xrcd = open_domain(&end);
	struct ibv_cq *cq = ibv_create_cq(end.context, 3, NULL, NULL, 0);
	struct link link = link_into(&end, xrcd);
	struct ibv_wc wc[3];
	deliver(&link, shared_queue(&end, xrcd, cq), 0);
	for (int id = 1; id < 10; id++) {
		struct ibv_srq *srq = shared_queue(&end, xrcd, cq);
		deliver(&link, srq, id);
		CHECK(!ibv_destroy_srq(srq));
	}
	CHECK(ibv_poll_cq(cq, 3, wc) == 1 && wc[0].wr_id == 0 && !readable(end.context->async_fd));
}
