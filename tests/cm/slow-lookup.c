/* Cancels a thread whose name lookup gets no answer. The lookup is this program's own. */
#include "common.h"

#include <netdb.h>
#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

static sem_t asked;

int getaddrinfo(const char *node, const char *service, const struct addrinfo *hints, struct addrinfo **list)
{
	(void)node, (void)service, (void)hints, (void)list;
	OK(sem_post(&asked));
	poll(NULL, 0, PATIENCE_MS);
	return EAI_AGAIN;
}

static void *look_up(void *name)
{
	return address_of(name);
}

int main(void)
{
	pthread_t thread;
	void *result;
	OK(sem_init(&asked, 0, 0));
	OK(pthread_create(&thread, NULL, look_up, "slow.invalid"));
	OK(sem_wait(&asked));
	OK(pthread_cancel(thread));
	OK(pthread_join(thread, &result));
	CHECK(result == PTHREAD_CANCELED);
}
