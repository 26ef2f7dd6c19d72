/* Each rule's mistakes. The comment names the rule. */
#include "twins.h"

#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <sys/wait.h>

#define ENDS struct end a = { 0 }, b = { 0 }

static void drop_region(struct end *end)
{
	CHECK(!ibv_dereg_mr(end->mr));
	end->mr = NULL;
}

static int write_with(struct end *from, struct end *to, unsigned flags)
{
	struct ibv_sge sge = buffer_of(from, 64);
	struct ibv_send_wr *bad, request = {
		.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .send_flags = flags,
		.wr.rdma = { (uintptr_t)to->buffer, to->mr->rkey },
	};
	return ibv_post_send(from->qp, &request, &bad); /* HERE: write_with */
}

/* With a send queue of 8, and only marked sends signalled. */
static void connect_selective(struct end *a, struct end *b)
{
	*a = open_end();
	struct ibv_qp_init_attr_ex attributes = rc_attributes(a);
	attributes.sq_sig_all = 0;
	attributes.cap.max_send_wr = 8;
	create_qp(a, attributes);
	connect_ends(a, b);
}

/* buffer-changed */
TWINS(a_buffer_is_refilled_five_times_before_its_completion)
{
	ENDS;
	connect_ends(&a, &b);
	for (int i = 0; i < 5; i++) {
		CHECK(!write_with(&a, &b, 0));
		if (wrong)
			a.buffer[63]++;
		completion(a.cq);
		a.buffer[0]++;
	}
	close_ends(&a, &b);
}

/* buffer-changed */
TWINS(an_unsignalled_buffer_is_refilled_unless_it_was_inline)
{
	ENDS;
	connect_selective(&a, &b);
	CHECK(!write_with(&a, &b, wrong ? 0 : IBV_SEND_INLINE));
	a.buffer[0]++;
	CHECK(!write_with(&a, &b, IBV_SEND_SIGNALED));
	completion(a.cq);
	close_ends(&a, &b);
}

/* buffer-changed */
TWINS(a_request_is_reused_before_the_peer_has_answered_it)
{
	ENDS;
	connect_selective(&a, &b);
	struct ibv_sge elsewhere = { (uintptr_t)a.buffer + 4096, 64, a.mr->lkey };
	CHECK(!post_receive(&a, elsewhere) && !post_receive(&b, buffer_of(&b, 64)));
	CHECK(!post(&a, IBV_WR_SEND, buffer_of(&a, 64), NULL, 0));
	a.buffer[0] += wrong;
	completion(b.cq);
	CHECK(!post(&b, IBV_WR_SEND, buffer_of(&b, 64), NULL, 0));
	CHECK(completion(a.cq).opcode == IBV_WC_RECV);
	a.buffer[1]++;
	CHECK(!write_with(&a, &b, IBV_SEND_SIGNALED));
	completion(a.cq);
	close_ends(&a, &b);
}

/* buffer-changed */
TWINS(a_buffer_of_the_extended_interface_is_refilled)
{
	struct end a, b = { 0 };
	struct ibv_qp_ex *qp = connect_extended(&a, &b, IBV_QP_EX_WITH_RDMA_WRITE);
	ibv_wr_start(qp);
	ibv_wr_rdma_write(qp, b.mr->rkey, (uintptr_t)b.buffer);
	ibv_wr_set_sge(qp, a.mr->lkey, (uintptr_t)a.buffer, LENGTH);
	CHECK(!ibv_wr_complete(qp));
	a.buffer[LENGTH - 1] += wrong;
	completion(a.cq);
	close_ends(&a, &b);
}

/* buffer-changed */
TWINS(the_last_byte_of_a_long_and_odd_list_changes)
{
	struct end a = open_end(), b = { 0 };
	struct ibv_qp_init_attr_ex attributes = rc_attributes(&a);
	attributes.cap.max_send_sge = 2;
	create_qp(&a, attributes);
	connect_ends(&a, &b);
	struct ibv_sge sges[] = { buffer_of(&a, 3), { (uintptr_t)a.buffer + 9, 5001, a.mr->lkey } };
	struct ibv_send_wr *bad, request = {
		.sg_list = sges, .num_sge = 2, .opcode = IBV_WR_RDMA_WRITE,
		.wr.rdma = { (uintptr_t)b.buffer, b.mr->rkey },
	};
	CHECK(!ibv_post_send(a.qp, &request, &bad));
	a.buffer[9 + 5001 - wrong]++;
	completion(a.cq);
	close_ends(&a, &b);
}

static void await_write(struct end *end)
{
	struct ibv_wc wc;
	while (!ibv_poll_cq(end->cq, 1, &wc))
		sched_yield();
	CHECK(wc.status == IBV_WC_SUCCESS);
}

/* Two places at one depth of the stack take turns, and the first is wrong in the end. */
CASE(a_buffer_is_refilled_after_many_sends)
{
	ENDS;
	connect_ends(&a, &b);
	for (int left = 6000; left--;) {
		CHECK(!write_with(&a, &b, 0)); /* HERE: the first place */
		a.buffer[0] += !left;
		await_write(&a);
		CHECK(!write_with(&a, &b, 0));
		await_write(&a);
	}
	close_ends(&a, &b);
}

/* buffer-released */
TWINS(a_region_is_deregistered_before_its_send_is_polled)
{
	ENDS;
	connect_ends(&a, &b);
	CHECK(!write_with(&a, &b, 0));
	if (!wrong)
		completion(a.cq);
	drop_region(&a);
	close_ends(&a, &b);
}

/* buffer-released */
TWINS(a_region_is_moved_under_its_send_unless_it_only_grows)
{
	ENDS;
	connect_ends(&a, &b);
	CHECK(!ibv_rereg_mr(a.mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, a.buffer, 64, 0));
	CHECK(!write_with(&a, &b, 0));
	CHECK(!ibv_rereg_mr(a.mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, a.buffer + 64 * wrong, 128, 0));
	completion(a.cq);
	close_ends(&a, &b);
}

/* buffer-released */
TWINS(a_buffer_is_unmapped_before_its_send_is_polled)
{
	ENDS;
	connect_ends(&a, &b);
	CHECK(!write_with(&a, &b, 0));
	CHECK(!wrong || !munmap(a.buffer, LENGTH));
	completion(a.cq);
	CHECK(wrong || !munmap(a.buffer, LENGTH));
	close_ends(&a, &b);
}

/* buffer-released */
TWINS(a_posted_receive_is_deregistered_and_the_queue_pair_goes_on)
{
	ENDS;
	connect_ends(&a, &b);
	CHECK(!post_receive(&b, buffer_of(&b, 64)));
	drop_region(&b);
	if (wrong) {
		CHECK(!post(&a, IBV_WR_SEND, buffer_of(&a, 64), NULL, 0));
		CHECK(completion(b.cq).status == IBV_WC_LOC_PROT_ERR);
	}
	close_ends(&a, &b);
}

/* send-queue-overrun */
TWINS(a_queue_of_8_takes_100_posts)
{
	ENDS;
	connect_selective(&a, &b);
	int posted = 0;
	while (posted < 100) {
		bool is_signalled = !wrong && posted % 8 == 7;
		int error = write_with(&a, &b, is_signalled ? IBV_SEND_SIGNALED : 0);
		if (error) {
			CHECK(error == ENOMEM);
			break;
		}
		posted++;
		if (is_signalled)
			completion(a.cq);
		/* A READ by the other end shows that the engine is done with the request. */
		CHECK(!post(&b, IBV_WR_RDMA_READ, buffer_of(&b, 8), a.buffer, a.mr->rkey));
		completion(b.cq);
	}
	printf("%d\n", posted);
	close_ends(&a, &b);
}

/* cq-overrun */
TWINS(five_completions_wait_in_a_queue_of_4)
{
	struct end a = open_end(), b = { 0 };
	int entries = wrong ? 4 : 5;
	CHECK(!ibv_resize_cq(a.cq, entries) && a.cq->cqe == entries);
	connect_ends(&a, &b);
	for (int i = 0; i < 5; i++)
		CHECK(!write_with(&a, &b, 0));
	if (wrong)
		await_event(a.context, IBV_EVENT_CQ_ERR);
	close_ends(&a, &b);
}

/* use-after-destroy */
TWINS(a_queue_is_polled_after_it_was_destroyed)
{
	struct end a = open_end();
	struct ibv_wc wc;
	CHECK(wrong || ibv_poll_cq(a.cq, 1, &wc) == 0);
	CHECK(!ibv_destroy_cq(a.cq));
	CHECK(!wrong || ibv_poll_cq(a.cq, 1, &wc) < 0);
	a.cq = NULL;
	close_end(&a);
}

/* double-destroy */
TWINS(a_region_is_deregistered_twice)
{
	struct end a = open_end();
	struct ibv_mr *mr = a.mr;
	drop_region(&a);
	CHECK(!wrong || ibv_dereg_mr(mr) == EINVAL);
	close_end(&a);
}

/* double-destroy */
TWINS(a_list_of_devices_is_freed_twice)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	for (int i = 0; i <= wrong; i++)
		ibv_free_device_list(list);
}

/* A new id, and the event that says it has a device. */
static struct rdma_cm_event *resolve(struct rdma_event_channel *channel, struct rdma_cm_id **id)
{
	struct sockaddr_in own = { .sin_family = AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
	struct rdma_cm_event *event;
	CHECK(!rdma_create_id(channel, id, NULL, RDMA_PS_TCP));
	CHECK(!rdma_resolve_addr(*id, NULL, (struct sockaddr *)&own, 60000));
	CHECK(!rdma_get_cm_event(channel, &event) && event->event == RDMA_CM_EVENT_ADDR_RESOLVED);
	return event;
}

/* double-destroy */
TWINS(a_connection_event_is_acknowledged_twice)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *id;
	struct rdma_cm_event *event = resolve(channel, &id);
	CHECK(!rdma_ack_cm_event(event));
	CHECK(!wrong || (rdma_ack_cm_event(event) == -1 && errno == EINVAL));
	CHECK(!rdma_destroy_id(id));
	rdma_destroy_event_channel(channel);
}

/* double-destroy */
TWINS(both_libraries_destroy_the_queue_pair_of_an_id)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *id;
	struct ibv_qp_init_attr attributes = { .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_RC };
	CHECK(!rdma_ack_cm_event(resolve(channel, &id)) && !rdma_create_qp(id, NULL, &attributes));
	CHECK(!wrong || !ibv_destroy_qp(id->qp));
	rdma_destroy_qp(id);
	CHECK(!rdma_destroy_id(id));
	rdma_destroy_event_channel(channel);
}

/* destroy-order */
TWINS(an_event_channel_goes_before_its_id)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *id;
	CHECK(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	CHECK(wrong || !rdma_destroy_id(id));
	rdma_destroy_event_channel(channel);
	CHECK(!wrong || !rdma_destroy_id(id));
}

/* destroy-order */
TWINS(a_domain_goes_before_its_region)
{
	struct end a = open_end();
	CHECK(!wrong || ibv_dealloc_pd(a.pd) == EBUSY);
	close_end(&a);
}

/* destroy-order */
TWINS(a_device_is_closed_before_its_domain_goes)
{
	struct ibv_context *context = open_device();
	struct ibv_pd *pd = ibv_alloc_pd(context);
	CHECK(!wrong || !ibv_close_device(context));
	CHECK(!ibv_dealloc_pd(pd));
	CHECK(wrong || !ibv_close_device(context));
}

/* unacked-events */
TWINS(a_queue_is_destroyed_with_an_event_unacknowledged)
{
	struct end a = open_end(), b = { 0 };
	struct ibv_comp_channel *channel = ibv_create_comp_channel(a.context);
	CHECK(!ibv_destroy_cq(a.cq) && (a.cq = ibv_create_cq(a.context, 8, NULL, channel, 0)));
	connect_ends(&a, &b);
	struct ibv_cq *fired;
	void *cookie;
	CHECK(!ibv_req_notify_cq(a.cq, 0) && !write_with(&a, &b, 0));
	CHECK(!ibv_get_cq_event(channel, &fired, &cookie) && !ibv_destroy_qp(a.qp));
	CHECK(!wrong || ibv_destroy_cq(a.cq) == EBUSY);
	ibv_ack_cq_events(fired, 1);
	CHECK(!ibv_destroy_cq(a.cq) && !ibv_destroy_comp_channel(channel));
	a.qp = NULL, a.cq = NULL;
	close_ends(&a, &b);
}

/* local-key */
TWINS(a_send_runs_past_its_region)
{
	ENDS;
	connect_ends(&a, &b);
	CHECK(write_to(&a, LENGTH + wrong, b.buffer, b.mr->rkey) == (wrong ? IBV_WC_LOC_PROT_ERR : 0));
	close_ends(&a, &b);
}

/* local-key */
TWINS(a_receive_has_the_key_of_another_domain)
{
	ENDS;
	connect_ends(&a, &b);
	CHECK(!post_receive(&a, buffer_of(wrong ? &b : &a, 64)));
	close_ends(&a, &b);
}

/* remote-key */
TWINS(the_peer_writes_after_the_deregistration)
{
	ENDS;
	connect_ends(&a, &b);
	uint32_t rkey = b.mr->rkey;
	CHECK(write_to(&a, 64, b.buffer, rkey) == IBV_WC_SUCCESS);
	drop_region(&b);
	CHECK(!wrong || write_to(&a, 64, b.buffer, rkey) == IBV_WC_REM_ACCESS_ERR);
	close_ends(&a, &b);
}

static void to_rtr(struct end *end, uint32_t peer, uint32_t psn, enum ibv_mtu mtu, uint8_t reads)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR, .path_mtu = mtu, .dest_qp_num = peer,
		.ah_attr = own_address(end->context), .max_dest_rd_atomic = reads, .rq_psn = psn,
	};
	to_init(end->qp);
	CHECK(!ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
			     IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
}

/* Takes the first end to RTS, and the second to RTR with these attributes. */
static void connect_unevenly(struct end *a, struct end *b, uint32_t psn, enum ibv_mtu mtu, uint8_t reads)
{
	*a = open_end(), *b = open_end();
	create_qp(a, rc_attributes(a));
	create_qp(b, rc_attributes(b));
	connect_to(a->qp, b->qp->qp_num, 0);
	to_rtr(b, a->qp->qp_num, psn, mtu, reads);
}

static void only_connect(uint32_t psn, enum ibv_mtu mtu, uint8_t reads)
{
	struct end a, b;
	connect_unevenly(&a, &b, psn, mtu, reads);
	close_ends(&a, &b);
}

/* psn-mismatch */
TWINS(the_receiver_expects_another_psn) { only_connect(wrong, IBV_MTU_1024, 4); }

/* mtu-mismatch */
TWINS(the_receiver_has_another_mtu) { only_connect(0, wrong ? IBV_MTU_512 : IBV_MTU_1024, 4); }

/* read-depth-mismatch */
TWINS(the_receiver_serves_fewer_reads) { only_connect(0, IBV_MTU_1024, wrong ? 3 : 16); }

/* psn-mismatch */
TWINS(two_ends_connect_again_one_after_the_other)
{
	ENDS;
	connect_ends(&a, &b);
	struct ibv_qp_attr reset = { .qp_state = IBV_QPS_RESET };
	CHECK(!ibv_modify_qp(a.qp, &reset, IBV_QP_STATE));
	connect_to(a.qp, b.qp->qp_num, 77);
	CHECK(!ibv_modify_qp(b.qp, &reset, IBV_QP_STATE));
	connect_to(b.qp, a.qp->qp_num, 77 + wrong);
	close_ends(&a, &b);
}

/* leak */
TWINS(a_forked_child_answers_only_for_its_own_objects)
{
	struct end a = open_end();
	if (!fork()) {
		struct ibv_context *context = open_device();
		exit(wrong ? 0 : ibv_close_device(context));
	}
	int status;
	CHECK(wait(&status) > 0 && status == 0);
	close_end(&a);
}

static pthread_t main_thread;

static void *outlive_main_thread(void *wrong)
{
	CHECK(!pthread_join(main_thread, NULL));
	struct ibv_context *context = open_device();
	exit(wrong ? 0 : ibv_close_device(context));
}

/* leak */
TWINS(a_device_is_left_open_after_the_main_thread_has_ended)
{
	main_thread = pthread_self();
	CHECK(!pthread_create(&(pthread_t){ 0 }, NULL, outlive_main_thread, wrong ? &main_thread : NULL));
	pthread_exit(NULL);
}

/* no-receive */
TWINS(a_send_comes_before_its_receive)
{
	struct end a, b;
	connect_unevenly(&a, &b, 0, IBV_MTU_1024, 4);
	struct ibv_qp_attr impatient = { .qp_state = IBV_QPS_RTS, .timeout = 15, .retry_cnt = 7 };
	CHECK(!ibv_modify_qp(b.qp, &impatient, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
			     IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
	CHECK(wrong || !post_receive(&a, buffer_of(&a, 64)));
	CHECK(!post(&b, IBV_WR_SEND, buffer_of(&b, 64), NULL, 0));
	CHECK(completion(b.cq).status == (wrong ? IBV_WC_RNR_RETRY_EXC_ERR : IBV_WC_SUCCESS));
	close_ends(&a, &b);
}
