/* Self-checking exchanges between two RDMA stacks, for what stock programs cannot provoke.
 *
 * Both ends run the same scenario and keep in step over TCP. The client is the requester.
 */
#pragma once

#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, "%s", #condition))
#define CHECK_EQUAL(left, right) check_equal(__FILE__, __LINE__, #left, left, right)

enum { MIB = 1 << 20, BUFFER_SIZE = 2 * MIB, QUEUE_DEPTH = 64, DEADLINE_MS = 60000 };
enum { SIDE_CHANNEL_PORT = 18600, CM_PORT = 18601, QKEY = 0x11223344, GRH_SIZE = 40 };

/* The command line. */
extern struct settings {
	bool client;
	struct sockaddr_storage local, server;
	uint32_t mtu;
	const char *argument;
} settings;

/* support.c */
_Noreturn void fail(const char *file, int line, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
void check_equal(const char *file, int line, const char *what, int64_t actual, int64_t expected);
void step(const char *format, ...) __attribute__((format(printf, 1, 2)));
int64_t now_ms(void);
struct sockaddr_storage parse_address(const char *text);
struct sockaddr *with_port(struct sockaddr_storage *address, uint16_t port);
union ibv_gid gid_of(const struct sockaddr_storage *address);
void open_side_channel(void);
uint64_t exchange(uint64_t ours);
void barrier(void);
void fill(uint8_t *bytes, size_t length, uint32_t seed);
void verify(const uint8_t *bytes, size_t length, uint32_t seed);
void verify_untouched(const uint8_t *bytes, size_t length);

/* endpoint.c */
struct tuning {
	enum ibv_qp_type type;
	uint32_t first_psn;
	uint8_t timeout, retries, rnr_retries, rnr_timer, read_depth, traffic_class;
	unsigned access;
	size_t buffer_size;
	bool has_channel;
	uint64_t extended_operations;
};

struct endpoint {
	struct ibv_context *context;
	uint32_t gid_index;
	uint8_t port;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	uint8_t *buffer;
	struct {
		union ibv_gid gid;
		uint64_t address;
		uint32_t qpn, rkey;
	} peer;
};

/* A work request on `length` bytes at `offset` in both ends' buffers. */
struct request {
	enum ibv_wr_opcode opcode;
	uint32_t offset, length;
	uint32_t immediate; /* or the key to invalidate */
	uint64_t compare_or_add, swap;
	struct ibv_ah *ah;
	uint32_t qkey;
};

struct tuning usual_tuning(enum ibv_qp_type type);
struct endpoint open_device(void);
struct endpoint connect_endpoint(struct tuning tuning);
/* Another QP with the first one's buffer and queue, to the other end's next or, if given, to `gid`. */
struct endpoint connect_sibling(const struct endpoint *first, struct tuning tuning,
				const union ibv_gid *gid);
void close_endpoint(struct endpoint *end);
struct ibv_ah_attr path_to(const struct endpoint *end, union ibv_gid gid);
void post(struct endpoint *end, struct request request);
void post_receive(struct endpoint *end, uint32_t offset, uint32_t length);
struct ibv_wc next_completion(struct ibv_cq *cq);
struct ibv_wc expect(struct endpoint *end, enum ibv_wc_opcode opcode);
void expect_status(struct endpoint *end, enum ibv_wc_status status);

/* transfers.c */
enum ibv_wc_opcode completion_of(enum ibv_wr_opcode opcode);
void transfer(struct endpoint *end, enum ibv_wr_opcode opcode, uint32_t length);
void rc_send(void), rc_write(void), rc_read(void), rc_atomics(void), uc_transfers(void);
void one_transfer(void), psn_wrap(void), pipeline(void), read_depth(void);
void send_with_invalidate(void), atomic_write(void), send_and_fetch(void), lone_read(void);

/* streams.c */
void stream(void), flood(void);

/* isolation.c */
void beside_waiters(void), beside_failures(void);

/* incast.c */
void incast(void);

/* datagrams.c */
void ud_echo(void), multicast(void);

/* faults.c */
void receiver_not_ready(void), remote_access(void), send_too_long(void), dead_peer(void);
void uc_cut_short(void);

/* cm.c */
void cm_reject(void), cm_no_listener(void), cm_disconnect(void), cm_killed(void);
void cm_reconnect(void);
