/* What a neighbour may do, and what that does to this process. */
#include "local.h"

#include <sys/resource.h>

static void post_write(struct neighbour *to)
{
	struct ibv_sge sge = buffer_of(&to->ours, LENGTH);
	CHECK(!post(&to->ours, IBV_WR_RDMA_WRITE, sge, to->theirs.buffer, to->rkey));
}

CASE(a_stopped_neighbour_is_waited_for_and_delays_no_other)
{
	struct neighbour *stopped = start_neighbour(NULL), *other = start_neighbour(NULL);
	await_rings(2);
	/* On the wire this would fail after 16 ms. */
	set_patience(stopped->ours.qp, 1, 0);
	stop(stopped->pid);
	post_write(stopped);
	for (double end = seconds_on(CLOCK_MONOTONIC) + 0.5; seconds_on(CLOCK_MONOTONIC) < end;)
		CHECK(write_to_neighbour(other) == IBV_WC_SUCCESS);
	CHECK(ibv_poll_cq(stopped->ours.cq, 1, &(struct ibv_wc){}) == 0);
	CHECK(!kill(stopped->pid, SIGCONT) && completion(stopped->ours.cq).status == IBV_WC_SUCCESS);
}

CASE(a_neighbour_that_dies_is_reported_long_before_its_timeout_and_its_rings_go)
{
	struct neighbour *doomed = start_neighbour(NULL);
	await_rings(1);
	/* Over two hours. */
	set_patience(doomed->ours.qp, 31, 7);
	stop(doomed->pid);
	post_write(doomed);
	CHECK(!kill(doomed->pid, SIGKILL));
	CHECK(completion(doomed->ours.cq).status == IBV_WC_RETRY_EXC_ERR);
	await_rings(0);
}

static void spoil(char *start, size_t length)
{
	for (size_t i = 0; i < length; i++)
		start[i] = random();
}

static void scribble(int signal)
{
	(void)signal;
	rings(spoil);
	raise(SIGSTOP);
}

CASE(a_neighbour_that_scribbles_on_its_rings_loses_them_and_harms_no_other)
{
	struct neighbour *vandal = start_neighbour(scribble), *other = start_neighbour(NULL);
	await_rings(2);
	CHECK(write_to_neighbour(vandal) == IBV_WC_SUCCESS);
	CHECK(!kill(vandal->pid, SIGUSR1) && waitpid(vandal->pid, NULL, WUNTRACED) == vandal->pid);
	do
		CHECK(write_to_neighbour(other) == IBV_WC_SUCCESS);
	while (rings(NULL) != 1);
	CHECK(write_to_neighbour(other) == IBV_WC_SUCCESS);
}

CASE(a_process_that_cannot_map_its_rings_uses_the_wire)
{
	struct end a = open_end(), b = open_end();
	create_qp(&a, rc_attributes(&a));
	create_qp(&b, rc_attributes(&b));

	/* Two descriptors are enough for sending, and too few for both ends of an offer. */
	int first = dup(0), second = dup(0);
	CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){ second + 1, second + 1 }));
	CHECK(!close(first) && !close(second));
	connect_ends(&a, &b);
	/* The daemon's answer comes after its offers. One end may map its own, until the other fails. */
	ibv_free_device_list(ibv_get_device_list(NULL));
	await_rings(0);
	send_checked(&a, &b, 1);
}

enum { DATAGRAMS = 64, QKEY = 7, GRH = 40 };

static struct end open_datagram_end(void)
{
	struct end end = open_end();
	struct ibv_qp_init_attr_ex attributes = rc_attributes(&end);
	attributes.qp_type = IBV_QPT_UD;
	attributes.cap.max_recv_wr = DATAGRAMS;
	create_qp(&end, attributes);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = QKEY };
	CHECK(!ibv_modify_qp(end.qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
	move_to(end.qp, IBV_QPS_RTR);
	attr.qp_state = IBV_QPS_RTS;
	CHECK(!ibv_modify_qp(end.qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN));
	return end;
}

static void receive_in_order(void *qpn)
{
	struct end end = open_datagram_end();
	for (int i = 0; i < DATAGRAMS; i++)
		CHECK(!post_receive(&end, buffer_of(&end, LENGTH)));
	*(atomic_uint *)qpn = end.qp->qp_num;
	for (unsigned i = 0; i < DATAGRAMS; i++)
		CHECK(completion(end.cq).byte_len == GRH + i);
}

CASE(datagrams_keep_their_order_as_they_move_from_the_wire_to_a_ring)
{
	atomic_uint *qpn = shared(sizeof *qpn);
	pid_t receiver = start_child(receive_in_order, qpn);
	struct end end = open_datagram_end();
	struct ibv_ah_attr address = own_address(end.context);
	struct ibv_ah *ah = ibv_create_ah(end.pd, &address);
	while (!*qpn)
		usleep(1000);

	stop(receiver);
	for (int i = 0; i < DATAGRAMS; i++) {
		struct ibv_sge sge = buffer_of(&end, i);
		struct ibv_send_wr *bad, request = {
			.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND, .wr.ud = { ah, *qpn, QKEY },
		};
		CHECK(!ibv_post_send(end.qp, &request, &bad) && !completion(end.cq).status);
		if (i == DATAGRAMS / 2)
			await_rings(1);
	}
	CHECK(!kill(receiver, SIGCONT));
	await_success(receiver);
}
