/* Completions, events and grants end with their objects. */
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "steps.h"

/* A new queue pair on the end's queues, with the flushed receives `first` to `first + count - 1`. */
static struct ibv_qp *flushed(struct end *end, uint64_t first, int count)
{
	struct ibv_recv_wr *bad, request = { .wr_id = first };
	create_qp(end, rc_attributes(end));
	to_init(end->qp);
	for (; count--; request.wr_id++)
		CHECK(!ibv_post_recv(end->qp, &request, &bad));
	move_to(end->qp, IBV_QPS_ERR);
	return end->qp;
}

CASE(a_destroyed_or_reset_queue_pairs_completions_are_gone_and_take_no_room)
{
	struct end end = open_end();
	struct ibv_wc wc;
	CHECK((end.cq = ibv_create_cq(end.context, 15, NULL, NULL, 0)) && end.cq->cqe == 15);
	flushed(&end, 0, 1);
	for (int round = 0; round < 20; round++) {
		move_to(flushed(&end, 100, 14), IBV_QPS_RESET);
		CHECK(!ibv_destroy_qp(flushed(&end, 200, 14)));
	}
	flushed(&end, 1, 14);
	for (uint64_t id = 0; id < 15; id++)
		CHECK(completion(end.cq).wr_id == id);
	CHECK(!ibv_poll_cq(end.cq, 1, &wc) && !readable(end.context->async_fd));
}

CASE(a_destroyed_queue_pair_takes_along_the_completions_of_its_shared_receives)
{
	struct end a = {}, b = open_end();
	struct ibv_qp_init_attr_ex attributes = rc_attributes(&b);
	struct ibv_wc wc;
	CHECK(attributes.srq = ibv_create_srq(b.pd, &(struct ibv_srq_init_attr){ .attr = { 1, 1, 0 } }));
	create_qp(&b, attributes);
	connect_ends(&a, &b);
	CHECK(!post_receive(&b, buffer_of(&b, 8)) && !post(&a, IBV_WR_SEND, buffer_of(&a, 8), NULL, 0));
	CHECK(completion(a.cq).status == IBV_WC_SUCCESS);
	CHECK(!ibv_destroy_qp(b.qp) && !ibv_poll_cq(b.cq, 1, &wc));
}

CASE(only_the_unread_events_of_objects_that_remain_are_delivered_in_order)
{
	enum { COUNT = 64 };
	struct end end = open_end();
	struct ibv_comp_channel *channel = ibv_create_comp_channel(end.context);
	struct ibv_srq *srq = ibv_create_srq(end.pd, &(struct ibv_srq_init_attr){ .attr = { 1, 1, 0 } });
	struct ibv_qp *qps[COUNT];
	struct ibv_cq *cqs[COUNT], *cq;
	void *cookie;
	for (int i = 0; i < COUNT; i++) {
		CHECK((cqs[i] = end.cq = ibv_create_cq(end.context, 1, NULL, channel, 0)) && !ibv_req_notify_cq(end.cq, 0));
		CHECK(!ibv_destroy_qp(flushed(&end, 0, 1)));
		struct ibv_qp_init_attr_ex attributes = rc_attributes(&end);
		attributes.srq = srq;
		create_qp(&end, attributes);
		to_init(qps[i] = end.qp);
		move_to(end.qp, IBV_QPS_ERR);
		/* Three in four go, some while later ones are being made. */
		if (i % 4 == 3)
			for (int gone = i - 3; gone < i; gone++)
				CHECK(!ibv_destroy_qp(qps[gone]) && !ibv_destroy_cq(cqs[gone]));
	}
	CHECK(channel->refcnt == COUNT / 4);
	for (int i = 3; i < COUNT; i += 4) {
		CHECK(await_event(end.context, IBV_EVENT_QP_LAST_WQE_REACHED).element.qp == qps[i]);
		CHECK(!ibv_get_cq_event(channel, &cq, &cookie) && cq == cqs[i]);
		ibv_ack_cq_events(cq, 1);
		CHECK(cq->comp_events_completed == 1 && qps[i]->events_completed == 1);
	}
	CHECK(!readable(channel->fd) && !readable(end.context->async_fd));
}

static void *destroy_cq(void *cq)
{
	ibv_destroy_cq(cq);
	return NULL;
}

CASE(a_destroy_that_waits_for_an_acknowledgement_can_be_cancelled)
{
	struct end end;
	struct ibv_comp_channel *channel = use_channel(&end);
	struct ibv_cq *cq;
	pthread_t thread;
	void *result;
	CHECK(!ibv_req_notify_cq(end.cq, 0) && !ibv_destroy_qp(flushed(&end, 0, 1)));
	CHECK(!ibv_get_cq_event(channel, &cq, &result) && !pthread_create(&thread, NULL, destroy_cq, cq));
	CHECK(!pthread_cancel(thread) && !pthread_join(thread, &result) && result == PTHREAD_CANCELED);
	ibv_ack_cq_events(cq, 1);
	CHECK(!ibv_destroy_cq(cq));
}

CASE(arming_announces_a_waiting_completion_unless_the_program_has_just_been_told)
{
	struct end end;
	struct ibv_comp_channel *channel = use_channel(&end);
	struct ibv_cq *cq;
	void *cookie;
	flushed(&end, 0, 2);
	CHECK(!ibv_req_notify_cq(end.cq, 1) && readable(channel->fd) && !ibv_get_cq_event(channel, &cq, &cookie));
	/* The usual order: take the event, arm, and only then poll. */
	CHECK(!ibv_req_notify_cq(cq, 0) && !readable(channel->fd));
	CHECK(completion(cq).wr_id == 0 && !ibv_req_notify_cq(cq, 0) && readable(channel->fd));
	CHECK(!ibv_get_cq_event(channel, &cq, &cookie) && completion(cq).wr_id == 1);
	CHECK(!ibv_req_notify_cq(cq, 0) && !readable(channel->fd));
}

CASE(arming_for_solicited_completions_passes_over_others_that_wait)
{
	struct end a = {}, b;
	struct ibv_comp_channel *channel = use_channel(&b);
	connect_ends(&a, &b);
	CHECK(!post_receive(&b, buffer_of(&b, 8)) && !post(&a, IBV_WR_SEND, buffer_of(&a, 8), NULL, 0));
	CHECK(completion(a.cq).status == IBV_WC_SUCCESS);
	CHECK(!ibv_req_notify_cq(b.cq, 1) && !readable(channel->fd));
	CHECK(!ibv_req_notify_cq(b.cq, 0) && readable(channel->fd));
}

/* Waits until all that one end's shard has sent to the other's has been handled, by a WRITE that follows it. */
static void drain(struct end from, struct end to)
{
	create_qp(&from, rc_attributes(&from));
	create_qp(&to, rc_attributes(&to));
	connect_ends(&from, &to);
	CHECK(write_to(&from, 1, to.buffer, to.mr->rkey) == IBV_WC_SUCCESS);
	CHECK(!ibv_destroy_qp(from.qp) && !ibv_destroy_qp(to.qp));
}

CASE(a_half_received_xrc_message_ends_with_its_shared_queue)
{
	enum { LONG = 64 << 20 };
	struct end end, sender;
	struct ibv_comp_channel *channel = use_channel(&end);
	volatile char *memory = map(2 * LONG, PROT_READ | PROT_WRITE);
	struct ibv_mr *mr = ibv_reg_mr(end.pd, (char *)memory, 2 * LONG, IBV_ACCESS_LOCAL_WRITE);
	struct ibv_xrcd *xrcd = ibv_open_xrcd(end.context, &(struct ibv_xrcd_init_attr){
		IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT });
	struct ibv_srq *srq = ibv_create_srq_ex(end.context, &(struct ibv_srq_init_attr_ex){
		.attr = { 1, 1, 0 }, .srq_type = IBV_SRQT_XRC, .pd = end.pd, .xrcd = xrcd, .cq = end.cq,
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ });
	struct ibv_sge from = { (uintptr_t)memory, LONG, mr->lkey }, to = { from.addr + LONG, LONG, mr->lkey };
	struct ibv_recv_wr *bad_receive, receive = { .sg_list = &to, .num_sge = 1 };
	struct ibv_send_wr *bad, send = { .sg_list = &from, .num_sge = 1, .opcode = IBV_WR_SEND };
	CHECK(srq && !ibv_get_srq_num(srq, &send.qp_type.xrc.remote_srqn));
	sender = end;
	CHECK(sender.cq = ibv_create_cq(end.context, 1, NULL, NULL, 0));
	struct ibv_qp_init_attr_ex attributes = rc_attributes(&sender);
	attributes.qp_type = IBV_QPT_XRC_SEND;
	create_qp(&sender, attributes);
	create_qp(&end, (struct ibv_qp_init_attr_ex){ .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = xrcd });
	connect_ends(&sender, &end);
	memory[0] = 1;
	CHECK(!ibv_post_srq_recv(srq, &receive, &bad_receive) && !ibv_post_send(sender.qp, &send, &bad));
	while (!memory[LONG])
		usleep(100);
	CHECK(!ibv_destroy_qp(sender.qp));
	/* A packet that came after the shared queue had gone would end the message by itself. */
	drain(sender, end);
	CHECK(!ibv_req_notify_cq(end.cq, 0) && !ibv_destroy_srq(srq) && !ibv_destroy_cq(end.cq));
	move_to(end.qp, IBV_QPS_ERR);
	CHECK(!readable(channel->fd));
}

/* A new end in the same domain, with a shard of its own. */
static struct end apart_from(struct end end)
{
	struct ibv_td *td = ibv_alloc_td(end.context, &(struct ibv_td_init_attr){});
	CHECK(end.pd = ibv_alloc_parent_domain(end.context, &(struct ibv_parent_domain_init_attr){ .pd = end.pd, .td = td }));
	CHECK(end.cq = ibv_create_cq(end.context, 4, NULL, NULL, 0));
	create_qp(&end, rc_attributes(&end));
	return end;
}

/* The target's shard stops on a page fault, as for swap, while another withdraws the key. */
static void withdraw_during_a_write(enum ibv_mw_type type)
{
	struct end base = open_end(), owner = apart_from(base), target = apart_from(base), writer = apart_from(base);
	size_t page = sysconf(_SC_PAGESIZE);
	struct ibv_mw *mw = ibv_alloc_mw(base.pd, type);
	char *memory = map(page, PROT_READ | PROT_WRITE);
	struct ibv_mr *mr = ibv_reg_mr(base.pd, memory, page, ALL_ACCESS);
	struct ibv_mw_bind bind = { .bind_info = { mr, (uintptr_t)memory, page, IBV_ACCESS_REMOTE_WRITE } };
	struct ibv_send_wr *bad, request = { .opcode = IBV_WR_BIND_MW, .bind_mw = { mw, 7, bind.bind_info } };
	struct ibv_wc wc;
	connect_to(owner.qp, owner.qp->qp_num, 0);
	connect_ends(&writer, &target);
	CHECK(!(type == IBV_MW_TYPE_1 ? ibv_bind_mw(target.qp, mw, &bind) : ibv_post_send(target.qp, &request, &bad)));
	CHECK(completion(target.cq).status == IBV_WC_SUCCESS);

	int faults = syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);
	struct uffdio_range range = { (uintptr_t)memory, page };
	CHECK(faults >= 0 && !ioctl(faults, UFFDIO_API, &(struct uffdio_api){ .api = UFFD_API }));
	CHECK(!madvise(memory, page, MADV_DONTNEED));
	CHECK(!ioctl(faults, UFFDIO_REGISTER, &(struct uffdio_register){ .range = range, .mode = UFFDIO_REGISTER_MODE_MISSING }));
	writer.buffer[0] = 'x';
	CHECK(!post(&writer, IBV_WR_RDMA_WRITE, buffer_of(&writer, 1), memory, mw->rkey));
	CHECK(poll(&(struct pollfd){ .fd = faults, .events = POLLIN }, 1, -1) == 1);

	bind.bind_info.length = 0;
	request = (struct ibv_send_wr){ .opcode = IBV_WR_LOCAL_INV, .invalidate_rkey = mw->rkey };
	CHECK(!(type == IBV_MW_TYPE_1 ? ibv_bind_mw(owner.qp, mw, &bind) : ibv_post_send(owner.qp, &request, &bad)));
	for (int i = 0; i < 20; i++, usleep(500))
		CHECK(!ibv_poll_cq(owner.cq, 1, &wc));
	CHECK(!ioctl(faults, UFFDIO_ZEROPAGE, &(struct uffdio_zeropage){ .range = range }));
	CHECK(completion(owner.cq).status == IBV_WC_SUCCESS && memory[0] == 'x');
}

CASE(an_unbind_completes_only_after_a_write_that_is_being_placed)
{
	withdraw_during_a_write(IBV_MW_TYPE_1);
}

CASE(an_invalidation_completes_only_after_a_write_that_is_being_placed)
{
	withdraw_during_a_write(IBV_MW_TYPE_2);
}
