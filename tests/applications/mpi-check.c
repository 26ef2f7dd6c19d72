/* Allreduce, and large messages between every two ranks, with every value checked. */
#include "pattern.h"

#include <mpi.h>

enum { MOST_TERMS = 1 << 18, MESSAGE = 4 << 20 };

static int rank, ranks;

static void allreduce(int count)
{
	static int terms[MOST_TERMS], sums[MOST_TERMS];
	for (int i = 0; i < count; i++)
		terms[i] = (rank + 1) * (i + count);
	MPI_Allreduce(terms, sums, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < count; i++)
		CHECK(sums[i] == ranks * (ranks + 1) / 2 * (i + count));
}

static void pass_on(int distance)
{
	static uint8_t sent[MESSAGE], received[MESSAGE];
	int to = (rank + distance) % ranks, from = (rank + ranks - distance) % ranks;
	fill(sent, MESSAGE, rank * ranks + to);
	MPI_Sendrecv(sent, MESSAGE, MPI_BYTE, to, 0, received, MESSAGE, MPI_BYTE, from, 0,
		     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	CHECK(holds(received, MESSAGE, from * ranks + rank));
}

int main(int argc, char **argv)
{
	char host[MPI_MAX_PROCESSOR_NAME];
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	MPI_Get_processor_name(host, &(int){ 0 });
	for (int count = 1; count <= MOST_TERMS; count *= 8)
		allreduce(count);
	for (int distance = 1; distance < ranks; distance++)
		pass_on(distance);
	printf("rank %d passed on %s\n", rank, host);
	return MPI_Finalize();
}
