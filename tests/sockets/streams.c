/* Stream rsockets, each case in a process of its own: streams CASE */
#include "sockets.h"

#define LOTS (3 << 20)

static void *pour_lots(void *fd)
{
	return pour(*(int *)fd, LOTS, 300000), NULL;
}

static void *drink_lots(void *fd)
{
	return drink(*(int *)fd, LOTS), NULL;
}

static void exchange_lots(struct pair pair)
{
	pthread_t threads[4];
	for (int i = 0; i < 4; i++)
		OK(pthread_create(&threads[i], NULL, i & 1 ? pour_lots : drink_lots,
				  i & 2 ? &pair.client : &pair.server));
	for (int i = 0; i < 4; i++)
		OK(pthread_join(threads[i], NULL));
}

static void four_threads_read_and_write_both_ends_at_once(void)
{
	exchange_lots(connected());
}

static void the_smallest_buffers_and_queues_still_carry_everything(void)
{
	int listener = bound(SOCK_STREAM);
	set(listener, SOL_SOCKET, SO_RCVBUF, 1);
	set(listener, SOL_SOCKET, SO_SNDBUF, 1);
	set(listener, SOL_RDMA, RDMA_SQSIZE, 1);
	set(listener, SOL_RDMA, RDMA_RQSIZE, 1);
	struct pair pair = pair_through(listener);
	CHECK(get(pair.server, SOL_SOCKET, SO_RCVBUF) == 4096);
	exchange_lots(pair);
}

static void *pour_bytes(void *fd)
{
	return pour(*(int *)fd, 70000, 1), NULL;
}

static void credit_outlasts_its_sixteen_bits(void)
{
	struct pair pair = connected();
	pthread_t writer;
	OK(pthread_create(&writer, NULL, pour_bytes, &pair.client));
	drink(pair.server, 70000);
	OK(pthread_join(writer, NULL));
}

static void a_half_closed_stream_still_carries_the_answer(void)
{
	struct pair pair = connected();
	say(pair.client, "question");
	OK(rshutdown(pair.client, SHUT_WR));
	FAILS(rwrite(pair.client, "x", 1), EPIPE);
	CHECK(ready(pair.server, POLLRDHUP, PATIENCE_MS) == POLLRDHUP);
	CHECK(rrecv(pair.server, (char[16]){ 0 }, 16, MSG_WAITALL) == 8);
	hear_end(pair.server);
	say(pair.server, "answer");
	OK(rclose(pair.server));
	hear(pair.client, "answer");
	hear_end(pair.client);
	CHECK(get(pair.client, SOL_SOCKET, SO_ERROR) == 0);
}

static void writing_to_a_closed_peer_fails_and_a_zero_linger_resets(void)
{
	struct pair pair = connected();
	OK(rclose(pair.server));
	FAILS(rclose(pair.server), EBADF);
	hear_end(pair.client);
	FAILS(rwrite(pair.client, "x", 1), EPIPE);

	pair = connected();
	OK(rsetsockopt(pair.server, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, 8));
	OK(rclose(pair.server));
	FAILS(rread(pair.client, &(char){ 0 }, 1), ECONNRESET);
}

static void vectors_messages_and_peeking_keep_the_order(void)
{
	struct pair pair = connected();
	char first[3], second[8] = { 0 };
	struct iovec out[] = { { "ab", 2 }, { NULL, 0 }, { "cde", 3 } };
	struct iovec in[] = { { first, 3 }, { second, 7 } };
	CHECK(rwritev(pair.client, out, 3) == 5);
	CHECK(rsendmsg(pair.client, &(struct msghdr){ .msg_iov = out, .msg_iovlen = 3 }, 0) == 5);
	CHECK(rrecv(pair.server, first, 2, MSG_PEEK) == 2 && !memcmp(first, "ab", 2));
	struct msghdr message = { .msg_iov = in, .msg_iovlen = 2 };
	CHECK(rrecvmsg(pair.server, &message, MSG_WAITALL) == 10);
	CHECK(!memcmp(first, "abc", 3) && !strcmp(second, "deabcde"));
	say(pair.client, "z");
	CHECK(rreadv(pair.server, in, 2) == 1 && first[0] == 'z');
}

static void a_socket_that_does_not_block_says_what_it_waits_for(void)
{
	static char bulk[1 << 16];
	int listener = listening(), client = fresh(SOCK_STREAM | SOCK_NONBLOCK), server;
	OK(rfcntl(listener, F_SETFL, O_NONBLOCK));
	CHECK(rfcntl(listener, F_GETFL) & O_NONBLOCK);
	FAILS(raccept(listener, NULL, NULL), EAGAIN);
	FAILS(connect_to(client, name_of(listener)), EINPROGRESS);
	CHECK(ready(client, POLLOUT, PATIENCE_MS) == POLLOUT && !get(client, SOL_SOCKET, SO_ERROR));
	OK(connect_to(client, name_of(listener)));
	FAILS(connect_to(client, name_of(listener)), EISCONN);
	CHECK(ready(listener, POLLIN, PATIENCE_MS) == POLLIN);
	struct sockaddr_in from;
	server = raccept(listener, (struct sockaddr *)&from, &(socklen_t){ sizeof from });
	CHECK(from.sin_port == name_of(client).sin_port);
	FAILS(rread(client, bulk, 1), EAGAIN);
	FAILS(rrecv(server, bulk, 1, MSG_DONTWAIT), EAGAIN);

	ssize_t left = get(server, SOL_SOCKET, SO_RCVBUF), all = left;
	while (left > 0 && ready(client, POLLOUT, PATIENCE_MS))
		left -= rwrite(client, bulk, sizeof bulk);
	CHECK(left == 0 && !ready(client, POLLOUT, 20));
	FAILS(rwrite(client, bulk, 1), EAGAIN);
	while (left < all)
		left += rread(server, bulk, sizeof bulk);
	CHECK(ready(client, POLLOUT, PATIENCE_MS) == POLLOUT);
}

static void a_refused_socket_can_try_again(void)
{
	int listener = listening(), client = fresh(SOCK_STREAM), eager = fresh(SOCK_STREAM | SOCK_NONBLOCK);
	struct sockaddr_in name = name_of(listener);
	OK(rclose(listener));
	FAILS(connect_to(client, name), ECONNREFUSED);
	FAILS(connect_to(eager, name), EINPROGRESS);
	CHECK(ready(eager, POLLOUT, PATIENCE_MS) == (POLLOUT | POLLERR | POLLHUP));
	CHECK(get(eager, SOL_SOCKET, SO_ERROR) == ECONNREFUSED);
	OK(bind_to(listener = fresh(SOCK_STREAM), name));
	OK(rlisten(listener, 1));
	OK(connect_to(client, name));
}

static void connections_beyond_the_backlog_wait_their_turn(void)
{
	int listener = bound(SOCK_STREAM), clients[5];
	OK(rlisten(listener, 1));
	for (int i = 0; i < 5; i++)
		FAILS(connect_to(clients[i] = fresh(SOCK_STREAM | SOCK_NONBLOCK), name_of(listener)),
		      EINPROGRESS);
	for (int i = 0; i < 5; i++)
		say(raccept(listener, NULL, NULL), "hi");
	for (int i = 0; i < 5; i++) {
		OK(rfcntl(clients[i], F_SETFL, 0));
		hear(clients[i], "hi");
	}
}

static void an_ipv6_listener_shows_ipv4_peers_as_mapped(void)
{
	int listener = rsocket(AF_INET6, SOCK_STREAM, 0);
	struct sockaddr_in6 name;
	socklen_t len = sizeof name;
	OK(rlisten(listener, 1));
	OK(rgetsockname(listener, (struct sockaddr *)&name, &len));
	struct sockaddr_in home = { AF_INET, name.sin6_port, { htonl(INADDR_LOOPBACK) }, { 0 } };
	OK(connect_to(fresh(SOCK_STREAM), home));
	OK(rgetpeername(raccept(listener, NULL, NULL), (struct sockaddr *)&name, &len));
	CHECK(len == sizeof name && IN6_IS_ADDR_V4MAPPED(&name.sin6_addr));
}

static void a_write_to_a_mapped_buffer_lands_before_the_next_message(void)
{
	static char first[300000], second[100], data[sizeof first + sizeof second];
	int listener = bound(SOCK_STREAM);
	set(listener, SOL_RDMA, RDMA_IOMAPSIZE, 2);
	struct pair pair = pair_through(listener);
	FAILS(riomap(pair.server, first, 1, PROT_WRITE, 0, 0), ENOMEM);
	CHECK(riomap(pair.client, first, sizeof first, PROT_WRITE, 0, 1000) == 1000);
	CHECK(riomap(pair.client, second, sizeof second, PROT_WRITE, 0, 301000) == 301000);
	CHECK(riomap(pair.client, data, 1, PROT_NONE, 0, -1) == (off_t)data);
	say(pair.client, "mapped");
	hear(pair.server, "mapped");
	for (size_t i = 0; i < sizeof data; i++)
		data[i] = pattern(i);
	CHECK(riowrite(pair.server, data, sizeof data, 1000, 0) == sizeof data);
	say(pair.server, "done");
	hear(pair.client, "done");
	CHECK(!memcmp(first, data, sizeof first) && !memcmp(second, data + sizeof first, 100));

	OK(riounmap(pair.client, first, sizeof first));
	FAILS(riounmap(pair.client, first, sizeof first), EINVAL);
	say(pair.client, "gone");
	hear(pair.server, "gone");
	FAILS((ssize_t)riowrite(pair.server, data, 1, 1000, 0), EINVAL);
	CHECK(riowrite(pair.server, data, 200, 301000, 0) == 100);
}

static void options_are_kept_and_misuse_is_refused(void)
{
	int fd = fresh(SOCK_STREAM), listener = listening();
	struct sockaddr_in name = name_of(listener);
	set(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	set(fd, SOL_SOCKET, SO_SNDBUF, 100000);
	CHECK(get(fd, IPPROTO_TCP, TCP_NODELAY) == 1 && get(fd, SOL_SOCKET, SO_SNDBUF) == 262144);
	CHECK(get(fd, SOL_SOCKET, SO_TYPE) == SOCK_STREAM && get(listener, SOL_SOCKET, SO_ACCEPTCONN));
	FAILS(rsetsockopt(fd, SOL_SOCKET, SO_SNDBUF, &fd, 1), EINVAL);
	FAILS(rsetsockopt(fd, SOL_SOCKET, SO_MARK, &fd, sizeof fd), ENOPROTOOPT);
	FAILS(rsocket(AF_UNIX, SOCK_STREAM, 0), EAFNOSUPPORT);
	FAILS(rsocket(AF_INET, SOCK_RAW, 0), EOPNOTSUPP);
	FAILS(bind_to(fd, name), EADDRINUSE);
	FAILS(rbind(fd, (struct sockaddr *)&name, 4), EINVAL);
	FAILS(rread(fd, &name, 1), ENOTCONN);
	FAILS(rshutdown(fd, SHUT_WR), ENOTCONN);
	FAILS(raccept(fd, NULL, NULL), EINVAL);
	FAILS(rread(0, &name, 1), EBADF);
	FAILS(rread(-1, &name, 1), EBADF);
	OK(connect_to(fd, name));
	FAILS(rsetsockopt(fd, SOL_RDMA, RDMA_SQSIZE, &fd, sizeof fd), EINVAL);
	FAILS(rsend(fd, "x", 1, MSG_OOB), EOPNOTSUPP);
	FAILS(rwrite(fd, NULL, 1), EFAULT);
	FAILS(rlisten(fd, 1), EINVAL);
}

static void a_forked_child_cannot_use_or_harm_its_parents_sockets(void)
{
	struct pair pair = connected();
	pid_t child = fork();
	if (!child) {
		FAILS(rwrite(pair.client, "x", 1), EIO);
		CHECK(ready(pair.client, POLLIN, 0) & POLLERR);
		OK(rclose(pair.client));
		pair = connected();
		say(pair.client, "own");
		hear(pair.server, "own");
		exit(0);
	}
	reap(child);
	say(pair.client, "still");
	hear(pair.server, "still");
}

static void what_a_process_wrote_before_it_exited_arrives_whole(void)
{
	int listener = listening();
	struct sockaddr_in name = name_of(listener);
	pid_t child = fork();
	if (!child) {
		int fd = fresh(SOCK_STREAM);
		OK(connect_to(fd, name));
		pour(fd, LOTS, LOTS);
		exit(0);
	}
	int fd = raccept(listener, NULL, NULL);
	drink(fd, LOTS);
	reap(child);
	hear_end(fd);
}

static void a_killed_peer_resets_a_reader_and_a_blocked_writer(void)
{
	static char bulk[LOTS];
	int listener = listening();
	struct sockaddr_in name = name_of(listener);
	if (!fork()) {
		int fd = fresh(SOCK_STREAM);
		OK(connect_to(fd, name));
		hear(fd, "die");
		ready(fd, POLLIN, -1);
		raise(SIGKILL);
	}
	int fd = raccept(listener, NULL, NULL);
	say(fd, "die");
	CHECK(rwrite(fd, bulk, sizeof bulk) < LOTS);
	FAILS(rwrite(fd, bulk, 1), ECONNRESET);
	FAILS(rread(fd, bulk, 1), ECONNRESET);
}

int main(int argc, char **argv)
{
	static const struct named_case cases[] = {
		CASE(four_threads_read_and_write_both_ends_at_once),
		CASE(the_smallest_buffers_and_queues_still_carry_everything),
		CASE(credit_outlasts_its_sixteen_bits),
		CASE(a_half_closed_stream_still_carries_the_answer),
		CASE(writing_to_a_closed_peer_fails_and_a_zero_linger_resets),
		CASE(vectors_messages_and_peeking_keep_the_order),
		CASE(a_socket_that_does_not_block_says_what_it_waits_for),
		CASE(a_refused_socket_can_try_again),
		CASE(connections_beyond_the_backlog_wait_their_turn),
		CASE(an_ipv6_listener_shows_ipv4_peers_as_mapped),
		CASE(a_write_to_a_mapped_buffer_lands_before_the_next_message),
		CASE(options_are_kept_and_misuse_is_refused),
		CASE(a_forked_child_cannot_use_or_harm_its_parents_sockets),
		CASE(what_a_process_wrote_before_it_exited_arrives_whole),
		CASE(a_killed_peer_resets_a_reader_and_a_blocked_writer),
		{ 0 },
	};
	return run_case(cases, argc, argv);
}
