/*
 * A server and a client that sleep in epoll, each on one thread. Every connection has one small
 * request outstanding. The client prints JSON.
 *
 *   request-response serve tcp|verbs ADDRESS PORT CONNECTIONS
 *   request-response ask   tcp|verbs ADDRESS PORT CONNECTIONS SECONDS
 */
#include "plumbing.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

enum { SHORTEST_BODY = 16, LONGEST_BODY = 111, PATTERN_STARTS = 251, EVENTS = 64 };
/* As in most servers, only enough SENDs are signalled to keep the queue from filling. */
enum { SENDS = 64, SIGNAL_EVERY = SENDS / 2, RECEIVES = 4 };
/* The serial number of the request that asks for the server's CPU time. */
enum { CLOCK_QUERY = 0 };
enum direction { REQUEST, REPLY };

static const double WARM_UP_SECONDS = 0.1;

struct message {
	uint32_t length, serial;
	double cpu_seconds;
	unsigned char body[LONGEST_BODY];
};

enum { HEADER = offsetof(struct message, body) };

struct connection {
	/* A socket, or a completion channel. */
	int fd;
	uint32_t awaited;
	unsigned sent;
	/* How much of a message the socket has delivered. */
	size_t filled;
	struct ibv_qp *qp;
	uint32_t lkey;
	struct message outgoing[SENDS], incoming[RECEIVES];
};

struct transport {
	void (*accept_all)(struct sockaddr_in address, int count);
	void (*connect)(struct sockaddr_in address);
	void (*send)(struct connection *connection, const struct message *message);
	/* Gives `on_message` whatever has arrived. */
	void (*receive)(struct connection *connection);
};

static const struct transport *transport;
static void (*on_message)(struct connection *connection, const struct message *message);
static struct connection *connections;
static int connected, epoll;
static unsigned char pattern[PATTERN_STARTS + LONGEST_BODY];

static struct connection *add_connection(int fd)
{
	struct connection *connection = &connections[connected++];
	struct epoll_event interest = { .events = EPOLLIN, .data.ptr = connection };
	connection->fd = fd;
	CHECK(!fcntl(fd, F_SETFL, O_NONBLOCK));
	CHECK(!epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &interest));
	return connection;
}

static void run_one_turn(void)
{
	struct epoll_event events[EVENTS];
	int ready = epoll_wait(epoll, events, EVENTS, -1);
	CHECK(ready >= 0 || errno == EINTR);
	for (int i = 0; i < ready; i++)
		transport->receive(events[i].data.ptr);
}

/* TCP */

static void socket_accept_all(struct sockaddr_in address, int count)
{
	for (int listener = tcp_listen(address); connected < count;)
		add_connection(tcp_accept(listener));
}

static void socket_connect(struct sockaddr_in address) { add_connection(tcp_connect(address)); }

static void socket_send(struct connection *connection, const struct message *message)
{
	CHECK(send(connection->fd, message, message->length, 0) == (ssize_t)message->length);
}

/* The peer waits for an answer, so the stream never holds more than one message. */
static void socket_receive(struct connection *connection)
{
	struct message *message = connection->incoming;
	size_t filled = connection->filled;
	ssize_t length = recv(connection->fd, (char *)message + filled, sizeof *message - filled, 0);
	CHECK(length >= 0);
	if (!length)
		errx(1, "the peer has gone");
	connection->filled += length;
	if (connection->filled >= HEADER && connection->filled >= message->length) {
		connection->filled = 0;
		on_message(connection, message);
	}
}

static const struct transport TCP = { socket_accept_all, socket_connect, socket_send, socket_receive };

/* Verbs, with a completion channel and a CQ for each connection */

static void post_receive(struct connection *connection, int slot)
{
	struct message *message = &connection->incoming[slot];
	struct ibv_sge buffer = { (uintptr_t)message, sizeof *message, connection->lkey };
	struct ibv_recv_wr *refused, request = { .wr_id = slot, .sg_list = &buffer, .num_sge = 1 };
	CHECK(!ibv_post_recv(connection->qp, &request, &refused));
}

static struct ibv_mr *verbs_prepare(struct rdma_cm_id *id)
{
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	CHECK(channel = ibv_create_comp_channel(id->verbs));
	CHECK(cq = ibv_create_cq(id->verbs, SENDS + RECEIVES, NULL, channel, 0));
	CHECK(!ibv_req_notify_cq(cq, 0));
	create_qp(id, cq, SENDS, RECEIVES);

	struct connection *connection = add_connection(channel->fd);
	connection->qp = id->qp;
	connection->lkey = register_memory(id, connection, sizeof *connection)->lkey;
	for (int slot = 0; slot < RECEIVES; slot++)
		post_receive(connection, slot);
	return NULL;
}

static void verbs_accept_all(struct sockaddr_in address, int count)
{
	cm_serve(address, count, verbs_prepare);
}

static void verbs_connect(struct sockaddr_in address)
{
	struct rdma_cm_id *id = cm_resolve(address);
	verbs_prepare(id);
	cm_connect(id);
}

static void verbs_send(struct connection *connection, const struct message *message)
{
	struct ibv_sge buffer = { (uintptr_t)message, message->length, connection->lkey };
	struct ibv_send_wr *refused, request = {
		.sg_list = &buffer,
		.num_sge = 1,
		.opcode = IBV_WR_SEND,
		.send_flags = connection->sent % SIGNAL_EVERY ? 0 : IBV_SEND_SIGNALED,
	};
	CHECK(!ibv_post_send(connection->qp, &request, &refused));
}

static void verbs_receive(struct connection *connection)
{
	struct ibv_cq *cq;
	void *context;
	if (ibv_get_cq_event(connection->qp->recv_cq->channel, &cq, &context)) {
		CHECK(errno == EAGAIN);
		return;
	}
	ibv_ack_cq_events(cq, 1);
	/* Armed before it is drained, or a completion could slip in between with no event. */
	CHECK(!ibv_req_notify_cq(cq, 0));
	for (struct ibv_wc done; poll_successes(cq, 1, &done);) {
		if (done.opcode != IBV_WC_RECV)
			continue;
		const struct message *message = &connection->incoming[done.wr_id];
		if (done.byte_len != message->length)
			errx(1, "got %u bytes of %u", done.byte_len, message->length);
		on_message(connection, message);
		post_receive(connection, done.wr_id);
	}
}

static const struct transport VERBS = { verbs_accept_all, verbs_connect, verbs_send, verbs_receive };

/* Messages, whose length and contents follow from their serial number and direction */

static uint32_t scramble(uint32_t serial, enum direction direction)
{
	return (2 * serial + direction) * 2654435761u >> 16;
}

static size_t body_length(uint32_t key)
{
	return SHORTEST_BODY + key % (LONGEST_BODY - SHORTEST_BODY + 1);
}

static void send_message(struct connection *connection, uint32_t serial, enum direction direction)
{
	struct message *message = &connection->outgoing[++connection->sent % SENDS];
	uint32_t key = scramble(serial, direction);
	message->length = HEADER + body_length(key);
	message->serial = serial;
	message->cpu_seconds = serial == CLOCK_QUERY ? seconds_on(CLOCK_PROCESS_CPUTIME_ID) : 0;
	memcpy(message->body, pattern + key % PATTERN_STARTS, body_length(key));
	transport->send(connection, message);
}

static void verify(const struct message *message, uint32_t serial, enum direction direction)
{
	uint32_t key = scramble(serial, direction);
	if (message->serial != serial || message->length != HEADER + body_length(key) ||
	    memcmp(message->body, pattern + key % PATTERN_STARTS, body_length(key)))
		errx(1, "message %u is wrong", serial);
}

/* The server */

static void answer(struct connection *connection, const struct message *request)
{
	verify(request, request->serial, REQUEST);
	send_message(connection, request->serial, REPLY);
}

static void serve(struct sockaddr_in address, int count)
{
	on_message = answer;
	transport->accept_all(address, count);
	for (;;)
		run_one_turn();
}

/* The client */

static uint32_t last_serial = CLOCK_QUERY;
static int outstanding;
static bool asking;
static double server_cpu_seconds;

static void ask(struct connection *connection, uint32_t serial)
{
	outstanding++;
	connection->awaited = serial;
	send_message(connection, serial, REQUEST);
}

static void take_reply(struct connection *connection, const struct message *reply)
{
	verify(reply, connection->awaited, REPLY);
	outstanding--;
	if (reply->serial == CLOCK_QUERY)
		server_cpu_seconds = reply->cpu_seconds;
	else if (asking)
		ask(connection, ++last_serial);
}

/* Returns how many requests were made, all of which have been answered. */
static uint32_t keep_asking(double seconds)
{
	uint32_t before = last_serial;
	double end = now() + seconds;
	for (int i = 0; i < connected; i++)
		ask(&connections[i], ++last_serial);
	while (outstanding) {
		asking = now() < end;
		run_one_turn();
	}
	return last_serial - before;
}

/* Of every thread in both processes. */
static double cpu_seconds(void)
{
	ask(connections, CLOCK_QUERY);
	while (outstanding)
		run_one_turn();
	return server_cpu_seconds + seconds_on(CLOCK_PROCESS_CPUTIME_ID);
}

static void measure(struct sockaddr_in address, int count, double seconds)
{
	on_message = take_reply;
	while (connected < count)
		transport->connect(address);
	keep_asking(WARM_UP_SECONDS);

	double cpu = cpu_seconds(), start = now();
	uint32_t requests = keep_asking(seconds);
	double elapsed = now() - start;
	cpu = cpu_seconds() - cpu;
	printf("{\"per_second\": %f, \"cpu_each\": %f}\n", requests / elapsed, cpu * 1e6 / requests);
}

int main(int argc, char **argv)
{
	if (argc < 6)
		errx(2, "usage: request-response serve|ask tcp|verbs ADDRESS PORT CONNECTIONS [SECONDS]");
	transport = !strcmp(argv[2], "tcp") ? &TCP : !strcmp(argv[2], "verbs") ? &VERBS : NULL;
	if (!transport)
		errx(2, "unknown transport %s", argv[2]);
	struct sockaddr_in address = parse_address(argv[3], argv[4]);
	int count = atoi(argv[5]);
	double seconds = argc > 6 ? atof(argv[6]) : 1;
	if (count < 1 || seconds <= 0)
		errx(2, "CONNECTIONS and SECONDS must be positive");

	for (size_t i = 0; i < sizeof pattern; i++)
		pattern[i] = scramble(i, REQUEST);
	CHECK(connections = calloc(count, sizeof *connections));
	CHECK((epoll = epoll_create1(0)) >= 0);
	if (!strcmp(argv[1], "serve"))
		serve(address, count);
	else if (!strcmp(argv[1], "ask"))
		measure(address, count, seconds);
	else
		errx(2, "unknown command %s", argv[1]);
}
