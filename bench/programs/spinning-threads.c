/*
 * The threads of a transfer engine such as Mooncake's. A submitter hands one block at a time to its
 * workers in turn, and spins until it has arrived. The serving process has the same threads, with
 * nothing to submit. The client prints JSON.
 *
 *   spinning-threads serve TRANSPORT ADDRESS PORT
 *   spinning-threads write TRANSPORT ADDRESS PORT SECONDS
 *
 * TRANSPORT says what a worker does:
 *
 *   verbs         WRITEs the block, and spins on its own CQ whether it has work or not
 *   tcp-polled    sends the block and awaits a one-byte receipt, spinning for work and on the socket
 *   tcp-blocking  the same, but sleeps for both
 */
#include "plumbing.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { BLOCK = 1 << 20, WORKERS = 2, DEPTH = 16 };

struct worker {
	sem_t work;
	atomic_bool done;
	unsigned char *block;

	int socket;

	struct ibv_qp *qp;
	struct ibv_mr *mr;
	struct grant grant;
	enum ibv_wr_opcode opcode;
};

static struct worker workers[WORKERS];
static bool on_verbs, blocking;

static bool take_work(struct worker *worker)
{
	return !(blocking ? sem_wait : sem_trywait)(&worker->work);
}

static void await_done(struct worker *worker)
{
	while (!atomic_load(&worker->done))
		;
	atomic_store(&worker->done, false);
}

static void submit(struct worker *worker)
{
	CHECK(!sem_post(&worker->work));
	await_done(worker);
}

/* Verbs */

static struct ibv_mr *verbs_prepare(struct rdma_cm_id *id)
{
	static int prepared;
	CHECK(prepared < WORKERS);
	struct worker *worker = &workers[prepared++];
	struct ibv_cq *cq;
	CHECK(cq = ibv_create_cq(id->verbs, DEPTH, NULL, NULL, 0));
	create_qp(id, cq, DEPTH, 1);
	worker->qp = id->qp;
	worker->opcode = IBV_WR_RDMA_WRITE;
	return worker->mr = register_memory(id, worker->block, BLOCK);
}

static void *verbs_work(void *argument)
{
	for (struct worker *worker = argument;;) {
		struct ibv_wc completion;
		if (take_work(worker))
			post_rdma(worker->qp, worker->opcode, 0, worker->mr, worker->grant);
		if (poll_successes(worker->qp->send_cq, 1, &completion))
			atomic_store(&worker->done, true);
	}
	return NULL;
}

/* A WRITE has no receipt, so the last block is fetched back. */
static void verbs_verify(struct worker *worker)
{
	static unsigned char written[BLOCK];
	memcpy(written, worker->block, BLOCK);
	memset(worker->block, 0, BLOCK);
	worker->opcode = IBV_WR_RDMA_READ;
	submit(worker);
	if (memcmp(written, worker->block, BLOCK))
		errx(1, "the server holds the wrong block");
}

/* TCP */

static size_t progress(ssize_t result)
{
	if (!result)
		errx(1, "the peer has gone");
	CHECK(result > 0 || errno == EAGAIN || errno == EINTR);
	return result > 0 ? result : 0;
}

static void send_all(int socket, const unsigned char *bytes, size_t length)
{
	for (size_t at = 0; at < length;)
		at += progress(send(socket, bytes + at, length - at, blocking ? 0 : MSG_DONTWAIT));
}

static void receive_all(int socket, unsigned char *bytes, size_t length)
{
	for (size_t at = 0; at < length;)
		at += progress(recv(socket, bytes + at, length - at, blocking ? MSG_WAITALL : MSG_DONTWAIT));
}

static void *socket_send_blocks(void *argument)
{
	for (struct worker *worker = argument;;) {
		unsigned char receipt;
		if (!take_work(worker))
			continue;
		send_all(worker->socket, worker->block, BLOCK);
		receive_all(worker->socket, &receipt, 1);
		if (receipt != worker->block[BLOCK - 1])
			errx(1, "a receipt for the wrong block");
		atomic_store(&worker->done, true);
	}
	return NULL;
}

static void *socket_receive_blocks(void *argument)
{
	for (struct worker *worker = argument;;) {
		receive_all(worker->socket, worker->block, BLOCK);
		send_all(worker->socket, &worker->block[BLOCK - 1], 1);
	}
	return NULL;
}

/* The two processes */

static void start_workers(void *(*work)(void *))
{
	for (int i = 0; i < WORKERS; i++) {
		pthread_t thread;
		CHECK(!(errno = pthread_create(&thread, NULL, work, &workers[i])));
	}
}

static void serve(struct sockaddr_in address)
{
	if (on_verbs)
		cm_serve(address, WORKERS, verbs_prepare);
	else
		for (int listener = tcp_listen(address), i = 0; i < WORKERS; i++)
			workers[i].socket = tcp_accept(listener);
	start_workers(on_verbs ? verbs_work : socket_receive_blocks);
	await_done(workers);
}

static void connect_worker(struct worker *worker, struct sockaddr_in address)
{
	if (on_verbs) {
		struct rdma_cm_id *id = cm_resolve(address);
		verbs_prepare(id);
		worker->grant = cm_connect(id);
	} else {
		worker->socket = tcp_connect(address);
	}
}

static void measure(struct sockaddr_in address, double seconds)
{
	for (int i = 0; i < WORKERS; i++)
		connect_worker(&workers[i], address);
	start_workers(on_verbs ? verbs_work : socket_send_blocks);
	/* The first block on a connection also opens its window. */
	for (int i = 0; i < WORKERS; i++)
		submit(&workers[i]);

	long blocks = 0;
	double start = now(), elapsed;
	do {
		struct worker *worker = &workers[blocks++ % WORKERS];
		worker->block[0] = worker->block[BLOCK - 1] = blocks;
		submit(worker);
	} while ((elapsed = now() - start) < seconds);

	for (int i = 0; on_verbs && i < WORKERS; i++)
		verbs_verify(&workers[i]);
	printf("{\"gbps\": %f, \"ms_each\": %f}\n", blocks * (BLOCK * 8 / 1e9) / elapsed,
	       elapsed * 1e3 / blocks);
}

int main(int argc, char **argv)
{
	if (argc < 5)
		errx(2, "usage: spinning-threads serve|write TRANSPORT ADDRESS PORT [SECONDS]");
	on_verbs = !strcmp(argv[2], "verbs");
	blocking = !strcmp(argv[2], "tcp-blocking");
	if (!on_verbs && !blocking && strcmp(argv[2], "tcp-polled"))
		errx(2, "unknown transport %s", argv[2]);
	struct sockaddr_in address = parse_address(argv[3], argv[4]);
	double seconds = argc > 5 ? atof(argv[5]) : 1;
	if (seconds <= 0)
		errx(2, "SECONDS must be positive");

	/* Each process fills its blocks differently, so that a byte that never arrived shows. */
	srand(getpid());
	for (struct worker *worker = workers; worker < workers + WORKERS; worker++) {
		CHECK(!sem_init(&worker->work, 0, 0));
		CHECK(worker->block = aligned_alloc(BLOCK, BLOCK));
		for (int i = 0, seed = rand(); i < BLOCK; i++)
			worker->block[i] = seed + i % 251;
	}
	if (!strcmp(argv[1], "serve"))
		serve(address);
	else if (!strcmp(argv[1], "write"))
		measure(address, seconds);
	else
		errx(2, "unknown command %s", argv[1]);
}
