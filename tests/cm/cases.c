/* Checks of librdmacm, with both ends in one process. Usage: cases NAME */
#include "common.h"

#include <fcntl.h>
#include <pthread.h>
#include <rdma/rsocket.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/wait.h>
#include <unistd.h>

static struct sockaddr *home;
static struct rdma_cm_id *listener, *client, *server;
static char buffer[64];

static void ask(struct rdma_conn_param *request)
{
	listener = listener ?: listen_on(home);
	client = route_to(client ?: new_id(NULL), home);
	add_qp(client, NULL);
	OK(rdma_connect(client, request));
}

static void connect_pair(void)
{
	ask(NULL);
	server = expect(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	add_qp(server, NULL);
	OK(rdma_accept(server, NULL));
	expect(client->channel, RDMA_CM_EVENT_ESTABLISHED);
	expect(server->channel, RDMA_CM_EVENT_ESTABLISHED);
}

static struct ibv_qp_attr attributes(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr;
	OK(ibv_query_qp(qp, &attr, -1, &(struct ibv_qp_init_attr){}));
	return attr;
}

static void a_request_carries_a_live_context_and_the_peers_terms(void)
{
	listener = listen_on(address_of("::"));
	ask(&(struct rdma_conn_param){ "hello", 6, 3, 5, .retry_count = 2, .rnr_retry_count = 4 });
	struct rdma_cm_event *event = next(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	struct rdma_conn_param *terms = &event->param.conn;
	server = event->id;
	CHECK(event->listen_id == listener && server->port_num == 1 && ibv_alloc_pd(server->verbs));
	CHECK(terms->private_data_len == 56 && strcmp(terms->private_data, "hello") == 0);
	CHECK(terms->responder_resources == 5 && terms->initiator_depth == 3);
	CHECK(rdma_get_dst_port(server) == rdma_get_src_port(client));
	add_qp(server, NULL);
	FAILS(rdma_accept(server, &(struct rdma_conn_param){ (char[197]){}, .private_data_len = 197 }), EINVAL);
	OK(rdma_accept(server, NULL));
	FAILS(rdma_accept(server, NULL), EINVAL);
	expect(client->channel, RDMA_CM_EVENT_ESTABLISHED);
	struct ibv_qp_attr active = attributes(client->qp), passive = attributes(server->qp);
	CHECK(client->qp->state == IBV_QPS_RTS && passive.dest_qp_num == client->qp->qp_num);
	CHECK(active.max_rd_atomic == 5 && passive.max_dest_rd_atomic == 5);
	CHECK(active.retry_cnt == 2 && passive.retry_cnt == 2 && passive.rnr_retry == 4);
}

static void memory_can_be_deregistered_after_its_id_and_channel_are_gone(void)
{
	client = route_to(new_id(NULL), home);
	add_qp(client, NULL);
	struct ibv_mr *mr = rdma_reg_msgs(client, buffer, sizeof buffer);
	struct rdma_event_channel *channel = client->channel;
	drop(client);
	rdma_destroy_event_channel(channel);
	CHECK(mr && ibv_get_device_name(mr->context->device));
	OK(ibv_dereg_mr(mr));
}

static void null_handles_and_misplaced_calls_are_invalid(void)
{
	struct rdma_cm_event *event;
	client = new_id(NULL);
	FAILS(rdma_create_id(client->channel, NULL, NULL, RDMA_PS_TCP), EINVAL);
	FAILS(rdma_create_id(client->channel, &server, NULL, 5), EINVAL);
	FAILS(rdma_get_cm_event(NULL, &event), EINVAL);
	FAILS(rdma_ack_cm_event(NULL), EINVAL);
	FAILS(rdma_destroy_id(NULL), EINVAL);
	FAILS(rdma_bind_addr(client, NULL), EINVAL);
	FAILS(rdma_resolve_addr(client, NULL, NULL, 0), EINVAL);
	struct rdma_cm_id *ids[] = { NULL, client };
	for (int i = 0; i < 2; i++) {
		FAILS(rdma_resolve_route(ids[i], 0), EINVAL);
		FAILS(rdma_create_qp(ids[i], NULL, &(struct ibv_qp_init_attr){}), EINVAL);
		FAILS(rdma_connect(ids[i], NULL), EINVAL);
		FAILS(rdma_accept(ids[i], NULL), EINVAL);
		FAILS(rdma_reject(ids[i], NULL, 0), EINVAL);
		FAILS(rdma_disconnect(ids[i]), EINVAL);
		FAILS(rdma_join_multicast(ids[i], home, NULL), EINVAL);
		rdma_destroy_qp(ids[i]);
		rdma_destroy_srq(ids[i]);
	}
	rdma_destroy_ep(NULL);
	rdma_destroy_event_channel(NULL);
	rdma_freeaddrinfo(NULL);
	rdma_free_devices(NULL);
}

static void a_rejection_carries_its_reason_and_flushes_the_queue_pair(void)
{
	ask(NULL);
	OK(rdma_reject(expect(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST), "busy", 5));
	struct rdma_cm_event *event = next(client->channel, RDMA_CM_EVENT_REJECTED);
	CHECK(event->status == 28 && strcmp(event->param.conn.private_data, "busy") == 0);
	CHECK(attributes(client->qp).qp_state == IBV_QPS_ERR);
}

static void a_destroyed_listener_refuses_its_unread_requests_and_frees_its_port(void)
{
	ask(NULL);
	struct rdma_event_channel *channel = listener->channel;
	CHECK(readable(channel->fd, PATIENCE_MS));
	FAILS(rdma_bind_addr(new_id(channel), home), EADDRINUSE);
	OK(rdma_destroy_id(listener));
	CHECK(!readable(channel->fd, 0));
	CHECK(next(client->channel, RDMA_CM_EVENT_REJECTED)->status == 28);
	listen_on(home);
}

static void each_event_signals_afresh_and_a_nonblocking_read_does_not_wait(void)
{
	struct rdma_cm_event *event;
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct epoll_event edge = { .events = EPOLLIN | EPOLLET };
	int epoll = epoll_create1(0);
	OK(epoll_ctl(epoll, EPOLL_CTL_ADD, channel->fd, &edge));
	OK(fcntl(channel->fd, F_SETFL, O_NONBLOCK));
	for (int i = 0; i < 2; i++) {
		OK(rdma_resolve_addr(new_id(channel), NULL, home, 0));
		CHECK(epoll_wait(epoll, &edge, 1, PATIENCE_MS) == 1);
	}
	CHECK(rpoll(&(struct pollfd){ .fd = channel->fd, .events = POLLIN }, 1, 0) == 1);
	expect(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	expect(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	FAILS(rdma_get_cm_event(channel, &event), EAGAIN);
}

static void a_migrated_id_takes_its_events_along(void)
{
	ask(NULL);
	struct rdma_event_channel *old = listener->channel, *new = rdma_create_event_channel();
	CHECK(readable(old->fd, PATIENCE_MS));
	OK(rdma_migrate_id(listener, new));
	CHECK(!readable(old->fd, 0));
	server = expect(new, RDMA_CM_EVENT_CONNECT_REQUEST);
	CHECK(server->channel == new);
	OK(rdma_migrate_id(server, old));
	drop(client);
	CHECK(expect(old, RDMA_CM_EVENT_REJECTED) == server);
}

static void options_reach_both_queue_pairs(void)
{
	uint8_t tos = 0x68, timeout = 19;
	client = new_id(NULL);
	OK(rdma_set_option(client, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, 1));
	OK(rdma_set_option(client, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1));
	FAILS(rdma_set_option(client, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &tos, 1), EINVAL);
	connect_pair();
	struct ibv_qp_attr active = attributes(client->qp), passive = attributes(server->qp);
	CHECK(active.timeout == 19 && passive.timeout == 19);
	CHECK(active.ah_attr.grh.traffic_class == tos && passive.ah_attr.grh.traffic_class == tos);
}

static void a_send_completes_before_its_receiver_is_heard_to_disconnect(void)
{
	struct ibv_wc wc;
	connect_pair();
	OK(rdma_post_recv(server, NULL, buffer, 64, rdma_reg_msgs(server, buffer, 64)));
	OK(rdma_post_send(client, NULL, "last", 5, NULL, IBV_SEND_INLINE));
	while (ibv_poll_cq(server->recv_cq, 1, &wc) == 0)
		;
	OK(rdma_disconnect(server));
	expect(client->channel, RDMA_CM_EVENT_DISCONNECTED);
	OK(rdma_disconnect(client));
	CHECK(ibv_poll_cq(client->send_cq, 1, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
	expect(server->channel, RDMA_CM_EVENT_DISCONNECTED);
	expect(server->channel, RDMA_CM_EVENT_TIMEWAIT_EXIT);
}

static void move(struct rdma_cm_id *id, struct ibv_qp *qp, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .qp_state = state };
	int mask;
	OK(rdma_init_qp_attr(id, &attr, &mask));
	OK(ibv_modify_qp(qp, &attr, mask));
}

static void a_program_can_drive_its_own_queue_pair_into_a_shared_receive_queue(void)
{
	struct ibv_wc wc;
	listener = listen_on(home);
	client = route_to(new_id(NULL), home);
	struct ibv_cq *cq = ibv_create_cq(client->verbs, 1, NULL, NULL, 0);
	struct ibv_qp_init_attr attr = { NULL, cq, cq, NULL, { 1, 1, 1, 1, 64 }, IBV_QPT_RC, 1 };
	struct ibv_qp *qp = ibv_create_qp(ibv_alloc_pd(client->verbs), &attr);
	OK(rdma_connect(client, &(struct rdma_conn_param){ .retry_count = 7, .qp_num = qp->qp_num }));
	server = expect(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	OK(rdma_create_srq(server, NULL, &(struct ibv_srq_init_attr){ .attr = { 1, 1, 0 } }));
	add_qp(server, NULL);
	OK(rdma_post_recv(server, NULL, buffer, 64, rdma_reg_msgs(server, buffer, 64)));
	OK(rdma_accept(server, NULL));
	CHECK(next(client->channel, RDMA_CM_EVENT_CONNECT_RESPONSE)->param.conn.srq);
	for (int state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
		move(client, qp, state);
	OK(rdma_post_send(&(struct rdma_cm_id){ .qp = qp }, NULL, "hi", 3, NULL, IBV_SEND_INLINE));
	CHECK(rdma_get_recv_comp(server, &wc) == 1 && !wc.status && strcmp(buffer, "hi") == 0);
	OK(rdma_notify(server, IBV_EVENT_COMM_EST));
	expect(server->channel, RDMA_CM_EVENT_ESTABLISHED);
	OK(rdma_establish(client));
	rdma_destroy_qp(server);
	rdma_destroy_srq(server);
	CHECK(!server->srq && !server->recv_cq);
}

static void a_queue_pair_destroyed_behind_the_ids_back_does_no_harm(void)
{
	connect_pair();
	OK(ibv_destroy_qp(client->qp));
	OK(rdma_disconnect(client));
	OK(rdma_destroy_id(client));
	expect(server->channel, RDMA_CM_EVENT_DISCONNECTED);
}

static void a_listening_endpoint_registers_memory_in_the_domain_that_it_was_given(void)
{
	struct rdma_addrinfo *info;
	struct ibv_pd *pd = ibv_alloc_pd(rdma_get_devices(NULL)[0]);
	OK(rdma_getaddrinfo(NULL, PORT, &(struct rdma_addrinfo){ .ai_flags = RAI_PASSIVE }, &info));
	OK(rdma_create_ep(&listener, info, pd, NULL));
	struct ibv_mr *mr = rdma_reg_msgs(listener, buffer, sizeof buffer);
	CHECK(mr && mr->pd == pd);
}

static void *read_event(void *channel)
{
	struct rdma_cm_event *event;
	rdma_get_cm_event(channel, &event);
	return NULL;
}

static void a_thread_that_waits_for_an_event_can_be_cancelled(void)
{
	pthread_t thread;
	void *outcome;
	client = new_id(NULL);
	OK(pthread_create(&thread, NULL, read_event, client->channel));
	OK(pthread_cancel(thread));
	OK(pthread_join(thread, &outcome));
	CHECK(outcome == PTHREAD_CANCELED);
	route_to(client, home);
}

static void *destroy(void *id)
{
	OK(rdma_destroy_id(id));
	return NULL;
}

static void destroying_an_id_waits_until_its_events_are_acknowledged(void)
{
	pthread_t thread;
	client = new_id(NULL);
	OK(rdma_resolve_addr(client, NULL, home, 0));
	struct rdma_cm_event *event = next(client->channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	OK(pthread_create(&thread, NULL, destroy, client));
	usleep(20000);
	CHECK(pthread_tryjoin_np(thread, NULL) == EBUSY && event->id->ps == RDMA_PS_TCP);
	OK(rdma_ack_cm_event(event));
	OK(pthread_join(thread, NULL));
}

static void a_forked_child_starts_clean_and_leaves_its_parents_connection_alone(void)
{
	int status;
	connect_pair();
	if (fork() == 0) {
		CHECK(rdma_disconnect(client) == -1);
		rdma_destroy_id(server);
		client = NULL;
		ask(NULL);
		expect(client->channel, RDMA_CM_EVENT_REJECTED);
		exit(0);
	}
	OK(rdma_destroy_id(expect(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST)));
	CHECK(wait(&status) > 0 && status == 0);
	CHECK(!readable(client->channel->fd, 0) && !readable(server->channel->fd, 0));
}

static void a_queue_pair_is_made_in_the_domain_that_the_program_put_in_its_id(void)
{
	client = new_id(NULL);
	OK(rdma_resolve_addr(client, NULL, home, 0));
	expect(client->channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	struct ibv_pd *pd = client->pd = ibv_alloc_pd(client->verbs);
	OK(rdma_create_srq(client, NULL, &(struct ibv_srq_init_attr){ .attr = { 1, 1, 0 } }));
	add_qp(client, NULL);
	CHECK(client->qp->pd == pd && client->srq->pd == pd && client->pd == pd);
	FAILS(rdma_establish(client), EINVAL);
}

static void xrc_receivers_that_name_no_domain_share_one(void)
{
	struct ibv_srq_init_attr_ex srq = { .attr = { 4, 1, 0 }, .comp_mask = IBV_SRQ_INIT_ATTR_TYPE, .srq_type = IBV_SRQT_XRC };
	struct ibv_qp_init_attr_ex qp = { .qp_type = IBV_QPT_XRC_RECV };
	OK(rdma_create_srq_ex(route_to(new_id(NULL), home), &srq));
	OK(rdma_create_qp_ex(route_to(new_id(NULL), home), &qp));
	CHECK(srq.xrcd && srq.xrcd == qp.xrcd);
}

static int switch_on(struct rdma_cm_id *id, int option)
{
	return rdma_set_option(id, RDMA_OPTION_ID, option, &(int){ 1 }, sizeof(int));
}

static void options_take_effect_between_bind_and_listen(void)
{
	listener = new_id(NULL);
	OK(rdma_bind_addr(listener, address_of("::")));
	FAILS(rdma_bind_addr(client = new_id(NULL), address_of("0.0.0.0")), EADDRINUSE);
	OK(switch_on(listener, RDMA_OPTION_ID_AFONLY));
	OK(rdma_bind_addr(client, address_of("0.0.0.0")));
	OK(switch_on(server = new_id(NULL), RDMA_OPTION_ID_REUSEADDR));
	FAILS(rdma_bind_addr(server, address_of("0.0.0.0")), EADDRINUSE);
	OK(switch_on(client, RDMA_OPTION_ID_REUSEADDR));
	OK(rdma_bind_addr(server, address_of("0.0.0.0")));
	OK(rdma_listen(listener, 0));
	FAILS(switch_on(listener, RDMA_OPTION_ID_REUSEADDR), EINVAL);
}

static void *migrate(void *channel)
{
	OK(rdma_migrate_id(client, channel));
	return NULL;
}

static void migrating_an_id_waits_until_its_events_are_acknowledged(void)
{
	pthread_t thread;
	client = new_id(NULL);
	OK(rdma_resolve_addr(client, NULL, home, 0));
	struct rdma_cm_event *event = next(client->channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	OK(pthread_create(&thread, NULL, migrate, rdma_create_event_channel()));
	usleep(20000);
	CHECK(pthread_tryjoin_np(thread, NULL) == EBUSY);
	OK(rdma_ack_cm_event(event));
	OK(pthread_join(thread, NULL));
}

/* Nobody answers the request, so the call waits. */
static void *connect_in_vain(void *outcome)
{
	struct rdma_addrinfo *info;
	struct ibv_qp_init_attr attr = { .cap = { 1, 1, 1, 1, 0 } };
	OK(rdma_getaddrinfo("127.0.0.1", PORT, NULL, &info));
	OK(rdma_create_ep(&client, info, NULL, &attr));
	*(int *)outcome = rdma_connect(client, NULL) ? errno : 0;
	return NULL;
}

static void ignore(int number)
{
	(void)number;
}

static void a_synchronous_call_can_be_interrupted_and_cancelled(void)
{
	pthread_t thread;
	void *result;
	int outcome = 0;
	listener = listen_on(home);
	OK(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = ignore }, NULL));
	OK(pthread_create(&thread, NULL, connect_in_vain, &outcome));
	expect(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	for (; pthread_tryjoin_np(thread, NULL) == EBUSY; usleep(1000))
		pthread_kill(thread, SIGUSR1);
	CHECK(outcome == EINTR);

	OK(pthread_create(&thread, NULL, connect_in_vain, &outcome));
	server = expect(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	OK(pthread_cancel(thread));
	OK(pthread_join(thread, &result));
	CHECK(result == PTHREAD_CANCELED);
	rdma_destroy_ep(client);
	CHECK(expect(listener->channel, RDMA_CM_EVENT_REJECTED) == server);
}

#define CASE(name) { #name, name }
static const struct {
	const char *name;
	void (*run)(void);
} cases[] = {
	CASE(a_request_carries_a_live_context_and_the_peers_terms),
	CASE(memory_can_be_deregistered_after_its_id_and_channel_are_gone),
	CASE(null_handles_and_misplaced_calls_are_invalid),
	CASE(a_rejection_carries_its_reason_and_flushes_the_queue_pair),
	CASE(a_destroyed_listener_refuses_its_unread_requests_and_frees_its_port),
	CASE(each_event_signals_afresh_and_a_nonblocking_read_does_not_wait),
	CASE(a_migrated_id_takes_its_events_along),
	CASE(options_reach_both_queue_pairs),
	CASE(a_send_completes_before_its_receiver_is_heard_to_disconnect),
	CASE(a_program_can_drive_its_own_queue_pair_into_a_shared_receive_queue),
	CASE(a_queue_pair_destroyed_behind_the_ids_back_does_no_harm),
	CASE(a_listening_endpoint_registers_memory_in_the_domain_that_it_was_given),
	CASE(a_thread_that_waits_for_an_event_can_be_cancelled),
	CASE(destroying_an_id_waits_until_its_events_are_acknowledged),
	CASE(a_forked_child_starts_clean_and_leaves_its_parents_connection_alone),
	CASE(a_queue_pair_is_made_in_the_domain_that_the_program_put_in_its_id),
	CASE(xrc_receivers_that_name_no_domain_share_one),
	CASE(options_take_effect_between_bind_and_listen),
	CASE(migrating_an_id_waits_until_its_events_are_acknowledged),
	CASE(a_synchronous_call_can_be_interrupted_and_cancelled),
};

int main(int argc, char **argv)
{
	CHECK(argc == 2);
	home = address_of("127.0.0.1");
	for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
		if (strcmp(argv[1], cases[i].name) == 0)
			return cases[i].run(), 0;
	return 2;
}
