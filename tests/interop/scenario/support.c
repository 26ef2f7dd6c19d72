/* Checks, addresses, the TCP side channel and test patterns. */
#include "scenario.h"

#include <arpa/inet.h>
#include <endian.h>
#include <inttypes.h>
#include <netinet/tcp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static char current_step[128] = "set-up";
static int side_channel;

void step(const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(current_step, sizeof current_step, format, arguments);
	va_end(arguments);
}

void fail(const char *file, int line, const char *format, ...)
{
	const char *error = strerror(errno), *slash = strrchr(file, '/');
	va_list arguments;
	va_start(arguments, format);
	fprintf(stderr, "failed in %s, at %s:%d: ", current_step, slash ? slash + 1 : file, line);
	vfprintf(stderr, format, arguments);
	fprintf(stderr, " (last errno: %s)\n", error);
	exit(1);
}

void check_equal(const char *file, int line, const char *what, int64_t actual, int64_t expected)
{
	if (actual != expected)
		fail(file, line, "%s is %" PRId64 ", not %" PRId64, what, actual, expected);
}

int64_t now_ms(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

struct sockaddr_storage parse_address(const char *text)
{
	struct sockaddr_storage address = { .ss_family = strchr(text, ':') ? AF_INET6 : AF_INET };
	if (address.ss_family == AF_INET)
		CHECK(inet_pton(AF_INET, text, &((struct sockaddr_in *)&address)->sin_addr));
	else
		CHECK(inet_pton(AF_INET6, text, &((struct sockaddr_in6 *)&address)->sin6_addr));
	return address;
}

struct sockaddr *with_port(struct sockaddr_storage *address, uint16_t port)
{
	if (address->ss_family == AF_INET)
		((struct sockaddr_in *)address)->sin_port = htons(port);
	else
		((struct sockaddr_in6 *)address)->sin6_port = htons(port);
	return (struct sockaddr *)address;
}

union ibv_gid gid_of(const struct sockaddr_storage *address)
{
	union ibv_gid gid = { .raw = { [10] = 0xff, [11] = 0xff } };
	if (address->ss_family == AF_INET)
		memcpy(&gid.raw[12], &((const struct sockaddr_in *)address)->sin_addr, 4);
	else
		memcpy(gid.raw, &((const struct sockaddr_in6 *)address)->sin6_addr, 16);
	return gid;
}

void open_side_channel(void)
{
	const int on = 1;
	struct sockaddr *server = with_port(&settings.server, SIDE_CHANNEL_PORT);
	side_channel = socket(server->sa_family, SOCK_STREAM, 0);
	if (settings.client) {
		CHECK(!connect(side_channel, server, sizeof settings.server));
	} else {
		int listener = side_channel;
		CHECK(!setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on));
		CHECK(!bind(listener, server, sizeof settings.server) && !listen(listener, 1));
		puts("listening");
		CHECK((side_channel = accept(listener, NULL, NULL)) >= 0);
		close(listener);
	}
	CHECK(!setsockopt(side_channel, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on));
}

/* Trades a value with the other end, and so also waits for it to get this far. */
uint64_t exchange(uint64_t ours)
{
	uint64_t word = htobe64(ours);
	bool peer_is_alive = send(side_channel, &word, sizeof word, MSG_NOSIGNAL) == sizeof word &&
			     recv(side_channel, &word, sizeof word, MSG_WAITALL) == sizeof word;
	CHECK(peer_is_alive);
	return be64toh(word);
}

void barrier(void)
{
	exchange(0);
}

/* Never zero, so that a missing byte shows, and with no short period, so that a moved one does. */
static uint8_t pattern(size_t offset, uint32_t seed)
{
	uint32_t mixed = ((uint32_t)offset + seed * 7919) * 2654435761u;
	mixed = (mixed ^ mixed >> 15) * 2246822519u;
	return mixed >> 24 | 1;
}

void fill(uint8_t *bytes, size_t length, uint32_t seed)
{
	for (size_t i = 0; i < length; i++)
		bytes[i] = pattern(i, seed);
}

void verify(const uint8_t *bytes, size_t length, uint32_t seed)
{
	for (size_t i = 0; i < length; i++)
		if (bytes[i] != pattern(i, seed))
			fail(__FILE__, __LINE__, "byte %zu of %zu is %#x, not %#x", i, length,
			     bytes[i], pattern(i, seed));
}

void verify_untouched(const uint8_t *bytes, size_t length)
{
	for (size_t i = 0; i < length; i++)
		if (bytes[i])
			fail(__FILE__, __LINE__, "byte %zu was written, and should not have been", i);
}
