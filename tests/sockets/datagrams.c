/* Datagram rsockets, each case in a process of its own: datagrams CASE */
#include "sockets.h"

static char out[20000], in[sizeof out];

static void send_to(int fd, struct sockaddr_in to, size_t len)
{
	CHECK(rsendto(fd, out, len, 0, (struct sockaddr *)&to, sizeof to) == (ssize_t)len);
}

/* Takes a datagram of that length, and returns its sender. */
static struct sockaddr_in take(int fd, size_t len)
{
	struct sockaddr_in from;
	socklen_t size = sizeof from;
	memset(in, 0, sizeof in);
	CHECK(rrecvfrom(fd, in, sizeof in, 0, (struct sockaddr *)&from, &size) == (ssize_t)len);
	CHECK(!memcmp(in, out, len) && size == sizeof from);
	return from;
}

static void datagrams_of_any_length_come_back_to_their_sender(void)
{
	static const size_t lengths[] = { 5, 0, 1, 4088, 4089, sizeof out };
	int server = bound(SOCK_DGRAM), client = fresh(SOCK_DGRAM);
	for (int i = 0; i < 1500; i++) {
		size_t len = lengths[i % 6];
		send_to(client, name_of(server), len);
		send_to(server, take(server, len), len);
		CHECK(take(client, len).sin_port == name_of(server).sin_port);
	}
}

static void a_datagram_can_be_peeked_at_and_is_cut_to_fit(void)
{
	int server = bound(SOCK_DGRAM), client = fresh(SOCK_DGRAM);
	struct msghdr message = { .msg_iov = &(struct iovec){ in, 4 }, .msg_iovlen = 1 };
	for (int round = 0; round < 3; round++) {
		CHECK(ready(server, POLLIN | POLLOUT, 0) == POLLOUT);
		send_to(client, name_of(server), 10);
		CHECK(ready(server, POLLIN, PATIENCE_MS) == POLLIN);
		CHECK(rrecv(server, in, 4, MSG_PEEK | MSG_TRUNC) == 10);
		CHECK(rrecvmsg(server, &message, 0) == 4 && message.msg_flags == MSG_TRUNC);
		FAILS(rrecv(server, in, 4, MSG_DONTWAIT), EAGAIN);
	}
}

static void a_connected_socket_hears_only_its_peer(void)
{
	int one = bound(SOCK_DGRAM), other = bound(SOCK_DGRAM), stranger = fresh(SOCK_DGRAM);
	FAILS(rwrite(one, out, 1), EDESTADDRREQ);
	OK(connect_to(one, name_of(other)));
	OK(connect_to(other, name_of(one)));
	for (int round = 0; round < 3; round++) {
		send_to(stranger, name_of(one), 1);
		CHECK(rwrite(other, out, 2) == 2);
		take(one, 2);
	}
	CHECK(!ready(one, POLLIN, 20));
}

static void plain_udp_is_ignored_and_a_closed_port_is_free(void)
{
	int server = bound(SOCK_DGRAM), plain = socket(AF_INET, SOCK_DGRAM, 0);
	struct sockaddr_in name = name_of(server);
	for (size_t len = 0; len < 20; len++)
		sendto(plain, "UUUU\4\0\377\0UUUUUUUUUUUU", len, 0, (struct sockaddr *)&name, sizeof name);
	send_to(fresh(SOCK_DGRAM), name, 3);
	take(server, 3);
	FAILS(bind_to(fresh(SOCK_DGRAM), name), EADDRINUSE);
	OK(rclose(server));
	OK(bind_to(fresh(SOCK_DGRAM), name));
}

static void a_sender_finds_the_socket_that_has_replaced_its_peer(void)
{
	int server = bound(SOCK_DGRAM), client = fresh(SOCK_DGRAM);
	struct sockaddr_in name = name_of(server);
	send_to(client, name, 1);
	send_to(server, take(server, 1), 1);
	take(client, 1);
	OK(rclose(server));
	OK(bind_to(server = fresh(SOCK_DGRAM), name));
	for (int tries = 0; !ready(server, POLLIN, 100); tries++) {
		CHECK(tries < PATIENCE_MS / 100);
		send_to(client, name, 2);
	}
	take(server, 2);
}

int main(int argc, char **argv)
{
	static const struct named_case cases[] = {
		CASE(datagrams_of_any_length_come_back_to_their_sender),
		CASE(a_datagram_can_be_peeked_at_and_is_cut_to_fit),
		CASE(a_connected_socket_hears_only_its_peer),
		CASE(plain_udp_is_ignored_and_a_closed_port_is_free),
		CASE(a_sender_finds_the_socket_that_has_replaced_its_peer),
		{ 0 },
	};
	for (size_t i = 0; i < sizeof out; i++)
		out[i] = pattern(i + 1);
	return run_case(cases, argc, argv);
}
