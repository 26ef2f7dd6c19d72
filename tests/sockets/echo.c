/* Checked traffic between two hosts, on any librdmacm.
 *
 *   echo stream|datagram serve ADDRESS    echoes until the client has finished
 *   echo stream|datagram call ADDRESS     sends a pattern, and checks what comes back
 *   echo stream idle ADDRESS              connects, and fails when its read does
 */
#include "sockets.h"
#include <netdb.h>

#define ROUND 60000
#define ROUNDS 8
#define DATAGRAMS 50

static unsigned char buffer[ROUND];

static void serve_stream(int listener)
{
	int fd = raccept(listener, NULL, NULL);
	for (ssize_t len; (len = rread(fd, buffer, sizeof buffer));)
		CHECK(len > 0 && rwrite(fd, buffer, len) == len);
	say(fd, "goodbye");
	OK(rclose(fd));
}

static void call_stream(int fd)
{
	for (int round = 0; round < ROUNDS; round++) {
		pour(fd, ROUND, 5000);
		drink(fd, ROUND);
	}
	/* More messages than either library first gives credit for. */
	for (int round = 0; round < 12; round++) {
		pour(fd, 100, 1);
		drink(fd, 100);
	}
	OK(rshutdown(fd, SHUT_WR));
	hear(fd, "goodbye");
	hear_end(fd);
	OK(rclose(fd));
}

static void serve_datagrams(int fd)
{
	for (int count = 0; count < DATAGRAMS; count++) {
		struct sockaddr_storage from;
		socklen_t size = sizeof from;
		ssize_t len = rrecvfrom(fd, buffer, 2000, 0, (struct sockaddr *)&from, &size);
		CHECK(len > 0 && rsendto(fd, buffer, len, 0, (struct sockaddr *)&from, size) == len);
	}
	pause();
}

static void call_datagrams(int fd)
{
	unsigned char sent[1000];
	for (size_t len = 20; len <= 20 * DATAGRAMS; len += 20) {
		for (size_t i = 0; i < len; i++)
			sent[i] = pattern(len + i);
		CHECK(rsend(fd, sent, len, 0) == (ssize_t)len);
		CHECK(rrecv(fd, buffer, 2000, 0) == (ssize_t)len && !memcmp(buffer, sent, len));
	}
}

int main(int argc, char **argv)
{
	struct addrinfo *at;
	CHECK(argc == 4 && getaddrinfo(argv[3], PORT, NULL, &at) == 0);
	int stream = !strcmp(argv[1], "stream"), serves = !strcmp(argv[2], "serve");
	int fd = rsocket(at->ai_family, stream ? SOCK_STREAM : SOCK_DGRAM, 0);
	if (!strcmp(argv[2], "idle"))
		set(fd, IPPROTO_TCP, TCP_KEEPIDLE, 1);
	OK((serves ? rbind : rconnect)(fd, at->ai_addr, at->ai_addrlen));
	OK(serves && stream ? rlisten(fd, 1) : 0);
	CHECK(puts("ready") > 0 && !fflush(stdout));
	if (!strcmp(argv[2], "idle"))
		hear_end(fd);
	else if (serves)
		(stream ? serve_stream : serve_datagrams)(fd);
	else
		(stream ? call_stream : call_datagrams)(fd);
	return 0;
}
