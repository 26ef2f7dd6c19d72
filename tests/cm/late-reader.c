/* A thread reads an event channel that main has destroyed, as rping's may.
 * Usage: late-reader exit|cancel|join */
#include "common.h"

#include <pthread.h>
#include <unistd.h>

static void *read_event(void *channel)
{
	struct rdma_cm_event *event;
	FAILS(rdma_get_cm_event(channel, &event), EBADF);
	return NULL;
}

int main(int count, char **arguments)
{
	pthread_t thread;
	void *outcome;
	CHECK(count == 2);
	struct rdma_cm_id *id = new_id(NULL);
	struct rdma_event_channel *channel = id->channel;
	OK(rdma_destroy_id(id));
	rdma_destroy_event_channel(channel);
	/* Neither its memory nor its descriptor may lead the reader to this one. */
	CHECK(rdma_create_event_channel() != channel);

	OK(pthread_create(&thread, NULL, read_event, channel));
	usleep(20000);
	if (strcmp(arguments[1], "exit") == 0)
		return pthread_tryjoin_np(thread, NULL) != EBUSY;
	if (strcmp(arguments[1], "cancel") == 0)
		OK(pthread_cancel(thread));
	OK(pthread_join(thread, &outcome));
	CHECK(outcome == (strcmp(arguments[1], "cancel") == 0 ? PTHREAD_CANCELED : NULL));
	return 0;
}
