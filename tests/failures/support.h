/* What the failure cases need besides the verbs cases' helpers. */
#pragma once

#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/wait.h>

#include "../verbs/cases.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* Only the calls that wait for an event may be interrupted, and then they are simply repeated. */
#define AWAIT(call) \
	while (call) \
		CHECK(errno == EINTR)

/* A connection on which a thread sends checked messages without pause. */
struct traffic {
	struct end sender, receiver;
	pthread_t thread;
	atomic_uint messages;
	atomic_bool stopping;
};

struct traffic *start_traffic(void);
/* Returns once a whole message has been sent since the call. */
void await_progress(struct traffic *traffic);
void stop_traffic(struct traffic *traffic);

/* Sends a message whose bytes all have the value `mark`, and checks what arrives. */
void send_checked(struct end *from, struct end *to, char mark);
bool is_filled(const char *bytes, size_t length, char value);
/* An end whose completion queue reports to a channel of its own. */
struct end open_end_with_channel(void);
void close_end(struct end *end);
void move_to(struct ibv_qp *qp, enum ibv_qp_state state);

/* The address that start_listening listens on, and that start_connecting sends its request to. */
struct sockaddr *meeting_place(void);
struct rdma_cm_id *start_listening(void);
struct rdma_cm_id *start_connecting(struct rdma_event_channel *channel);
struct rdma_cm_id *new_id(struct rdma_event_channel *channel, enum rdma_port_space space);
struct rdma_cm_id *with_qp(struct rdma_cm_id *id);
/* Takes the next event on the id's channel, which must be of this type, and returns whose it is. */
struct rdma_cm_id *await_cm_event(struct rdma_cm_id *id, enum rdma_cm_event_type type);

pthread_t spawn(void *(*body)(void *), void *argument);
/* Forks a child that runs `body` and exits, and dies of an alarm if it hangs. */
pid_t start_child(void (*body)(void *), void *argument);
void await_success(pid_t child);
/* Runs `handler` 20,000 times a second, with no restart of the system calls that it interrupts. */
void start_ticking(void (*handler)(int));
double seconds_on(clockid_t clock);
