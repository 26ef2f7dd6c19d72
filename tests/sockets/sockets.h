/* Small steps that the rsocket cases share. */
#include "../cm/common.h"
#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <rdma/rsocket.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/wait.h>
#include <unistd.h>

struct named_case {
	const char *name;
	void (*run)(void);
};
#define CASE(name) { #name, name }

static inline int run_case(const struct named_case *cases, int argc, char **argv)
{
	CHECK(argc == 2);
	for (; cases->name; cases++)
		if (strcmp(argv[1], cases->name) == 0)
			return cases->run(), 0;
	return 2;
}

static inline void set(int fd, int level, int name, int value)
{
	OK(rsetsockopt(fd, level, name, &value, sizeof value));
}

static inline int get(int fd, int level, int name)
{
	int value;
	OK(rgetsockopt(fd, level, name, &value, &(socklen_t){ sizeof value }));
	return value;
}

static inline struct sockaddr_in name_of(int fd)
{
	struct sockaddr_in name;
	OK(rgetsockname(fd, (struct sockaddr *)&name, &(socklen_t){ sizeof name }));
	return name;
}

static inline int bind_to(int fd, struct sockaddr_in name)
{
	return rbind(fd, (struct sockaddr *)&name, sizeof name);
}

static inline int connect_to(int fd, struct sockaddr_in name)
{
	return rconnect(fd, (struct sockaddr *)&name, sizeof name);
}

static inline int fresh(int type)
{
	int fd = rsocket(AF_INET, type, 0);
	CHECK(fd >= 0);
	return fd;
}

/* A socket on a free port of the loopback address. */
static inline int bound(int type)
{
	int fd = fresh(type);
	struct sockaddr_in any = { .sin_family = AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
	OK(bind_to(fd, any));
	return fd;
}

static inline int listening(void)
{
	int fd = bound(SOCK_STREAM);
	OK(rlisten(fd, 8));
	return fd;
}

struct pair {
	int client, server;
};

/* Connects to a socket that is bound, which is then closed. */
static inline struct pair pair_through(int listener)
{
	struct pair pair = { .client = fresh(SOCK_STREAM) };
	OK(rlisten(listener, 1));
	OK(connect_to(pair.client, name_of(listener)));
	CHECK((pair.server = raccept(listener, NULL, NULL)) >= 0);
	OK(rclose(listener));
	return pair;
}

static inline struct pair connected(void)
{
	return pair_through(bound(SOCK_STREAM));
}

/* What one socket is ready for, once it is ready for anything. */
static inline int ready(int fd, short events, int milliseconds)
{
	struct pollfd one = { .fd = fd, .events = events };
	CHECK(rpoll(&one, 1, milliseconds) == (one.revents != 0));
	return one.revents;
}

static inline void say(int fd, const char *text)
{
	CHECK(rwrite(fd, text, strlen(text)) == (ssize_t)strlen(text));
}

static inline void hear(int fd, const char *text)
{
	char heard[64] = { 0 };
	CHECK(rrecv(fd, heard, strlen(text), MSG_WAITALL) == (ssize_t)strlen(text));
	CHECK(strcmp(heard, text) == 0);
}

static inline void hear_end(int fd)
{
	CHECK(rread(fd, &(char){ 0 }, 1) == 0);
}

static inline unsigned char pattern(size_t position)
{
	return position + position / 251 + position / 65521;
}

/* Writes the pattern in pieces of every size up to `most`. */
static inline void pour(int fd, size_t total, size_t most)
{
	unsigned char *piece = malloc(most);
	for (size_t done = 0, len; done < total; done += len) {
		len = 1 + random() % most;
		len = len < total - done ? len : total - done;
		for (size_t i = 0; i < len; i++)
			piece[i] = pattern(done + i);
		CHECK(rwrite(fd, piece, len) == (ssize_t)len);
	}
	free(piece);
}

static inline void drink(int fd, size_t total)
{
	unsigned char piece[50000];
	for (size_t done = 0; done < total;) {
		size_t wanted = 1 + random() % sizeof piece;
		ssize_t len = rread(fd, piece, wanted < total - done ? wanted : total - done);
		CHECK(len > 0);
		for (ssize_t i = 0; i < len; i++)
			CHECK(piece[i] == pattern(done++));
	}
}

static inline void reap(pid_t child)
{
	int status;
	CHECK(waitpid(child, &status, 0) == child && status == 0);
}
