/* The connection manager: refusals and the ways in which a connection ends. */
#include "scenario.h"

#include <poll.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>
#include <signal.h>
#include <string.h>

enum { NOBODY_LISTENS = 8, REJECTED_BY_APPLICATION = 28 };
/* The most private data that each message can carry. */
enum { REQUEST_DATA = 56, REPLY_DATA = 196, REJECT_DATA = 148, MESSAGE_SIZE = 5000 };

static struct rdma_event_channel *channel;
static uint8_t private_data[REPLY_DATA];

/* Waits for an event, checks it and its private data, and returns its id. */
static struct rdma_cm_id *expect_event(enum rdma_cm_event_type type, int status, uint8_t data)
{
	struct rdma_cm_event *event;
	struct pollfd readable = { .fd = channel->fd, .events = POLLIN };
	step("the wait for %s", rdma_event_str(type));
	CHECK_EQUAL(poll(&readable, 1, DEADLINE_MS), 1);
	CHECK(!rdma_get_cm_event(channel, &event));
	if (event->event != type || event->status != status)
		fail(__FILE__, __LINE__, "got %s with status %d", rdma_event_str(event->event),
		     event->status);
	if (data) {
		CHECK(event->param.conn.private_data_len >= data);
		verify(event->param.conn.private_data, data, data);
	}
	struct rdma_cm_id *id = event->id;
	CHECK(!rdma_ack_cm_event(event));
	return id;
}

static struct rdma_conn_param offer(uint8_t data)
{
	fill(private_data, data, data);
	return (struct rdma_conn_param){ .private_data = private_data, .private_data_len = data,
					 .retry_count = 6, .rnr_retry_count = 7 };
}

static struct rdma_cm_id *create_id(void)
{
	struct rdma_cm_id *id;
	CHECK(channel || (channel = rdma_create_event_channel()));
	CHECK(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	return id;
}

static void create_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_RC, .cap = { 1, 1, 1, 1, 0 },
					 .sq_sig_all = 1 };
	CHECK(!rdma_create_qp(id, NULL, &init));
}

static void destroy(struct rdma_cm_id *id)
{
	if (id->qp)
		rdma_destroy_qp(id);
	CHECK(!rdma_destroy_id(id));
}

/* The server listens until it exits. */
static void start_listening(void)
{
	if (!settings.client) {
		struct rdma_cm_id *listener = create_id();
		CHECK(!rdma_bind_addr(listener, with_port(&settings.server, CM_PORT)));
		CHECK(!rdma_listen(listener, 4));
	}
	barrier();
}

/* The client sends a request, or the server receives one. */
static struct rdma_cm_id *request(void)
{
	if (!settings.client)
		return expect_event(RDMA_CM_EVENT_CONNECT_REQUEST, 0, REQUEST_DATA);
	struct rdma_cm_id *id = create_id();
	struct rdma_conn_param parameters = offer(REQUEST_DATA);
	CHECK(!rdma_resolve_addr(id, NULL, with_port(&settings.server, CM_PORT), DEADLINE_MS));
	expect_event(RDMA_CM_EVENT_ADDR_RESOLVED, 0, 0);
	CHECK(!rdma_resolve_route(id, DEADLINE_MS));
	expect_event(RDMA_CM_EVENT_ROUTE_RESOLVED, 0, 0);
	create_qp(id);
	CHECK(!rdma_connect(id, &parameters));
	return id;
}

/* Connects, and proves the connection with a message from the client. */
static struct rdma_cm_id *establish(void)
{
	static uint8_t message[MESSAGE_SIZE];
	struct rdma_cm_id *id = request();
	if (!settings.client)
		create_qp(id);
	struct ibv_mr *mr = rdma_reg_msgs(id, message, sizeof message);
	CHECK(mr);
	if (settings.client) {
		expect_event(RDMA_CM_EVENT_ESTABLISHED, 0, REPLY_DATA);
		fill(message, sizeof message, 1);
		CHECK(!rdma_post_send(id, NULL, message, sizeof message, mr, 0));
	} else {
		struct rdma_conn_param parameters = offer(REPLY_DATA);
		memset(message, 0, sizeof message);
		CHECK(!rdma_post_recv(id, NULL, message, sizeof message, mr));
		CHECK(!rdma_accept(id, &parameters));
		expect_event(RDMA_CM_EVENT_ESTABLISHED, 0, 0);
	}
	step("the first message");
	CHECK_EQUAL(next_completion(settings.client ? id->send_cq : id->recv_cq).status, 0);
	verify(message, sizeof message, 1);
	CHECK(!rdma_dereg_mr(mr));
	barrier();
	return id;
}

static void disconnect(struct rdma_cm_id *id, bool first)
{
	CHECK(!first || !rdma_disconnect(id));
	expect_event(RDMA_CM_EVENT_DISCONNECTED, 0, 0);
	CHECK(first || !rdma_disconnect(id));
	destroy(id);
}

void cm_reject(void)
{
	start_listening();
	struct rdma_cm_id *id = request();
	if (settings.client)
		expect_event(RDMA_CM_EVENT_REJECTED, REJECTED_BY_APPLICATION, REJECT_DATA);
	else
		CHECK(!rdma_reject(id, offer(REJECT_DATA).private_data, REJECT_DATA));
	destroy(id);
	barrier();
}

void cm_no_listener(void)
{
	if (settings.client) {
		struct rdma_cm_id *id = request();
		expect_event(RDMA_CM_EVENT_REJECTED, NOBODY_LISTENS, 0);
		destroy(id);
	}
	barrier();
}

/* Whether the argument, "client" or "server", names this end. */
static bool is_named(void)
{
	return !strcmp(settings.argument, settings.client ? "client" : "server");
}

void cm_disconnect(void)
{
	start_listening();
	disconnect(establish(), is_named());
	barrier();
}

void cm_killed(void)
{
	start_listening();
	struct rdma_cm_id *id = establish();
	if (is_named())
		raise(SIGKILL);
	disconnect(id, false);
}

/* Each connection follows the last one's end at once, well inside its timewait. */
void cm_reconnect(void)
{
	start_listening();
	for (int round = 0; round < 10; round++) {
		disconnect(establish(), settings.client == round % 2);
		barrier();
	}
}
