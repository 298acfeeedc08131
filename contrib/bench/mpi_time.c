/* Preloaded into an MPI program, it prints the mean time that its ranks spent in common calls. */
#include <mpi.h>
#include <stdio.h>

static double spent;

/* NOLINTBEGIN(bugprone-macro-parentheses): those are lists of parameters and of arguments. */
#define TIMED(name, parameters, arguments)  \
    int MPI_##name parameters               \
    {                                       \
        double began = PMPI_Wtime();        \
        int result = PMPI_##name arguments; \
        spent += PMPI_Wtime() - began;      \
        return result;                      \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

typedef MPI_Datatype type_t;

/* clang-format off */
TIMED(Send, (const void *b, int n, type_t t, int to, int tag, MPI_Comm c), (b, n, t, to, tag, c))
TIMED(Recv, (void *b, int n, type_t t, int from, int tag, MPI_Comm c, MPI_Status *s),
      (b, n, t, from, tag, c, s))
TIMED(Isend, (const void *b, int n, type_t t, int to, int tag, MPI_Comm c, MPI_Request *r),
      (b, n, t, to, tag, c, r))
TIMED(Irecv, (void *b, int n, type_t t, int from, int tag, MPI_Comm c, MPI_Request *r),
      (b, n, t, from, tag, c, r))
TIMED(Sendrecv, (const void *b, int n, type_t t, int to, int tag, void *b2, int n2, type_t t2,
                 int from, int tag2, MPI_Comm c, MPI_Status *s),
      (b, n, t, to, tag, b2, n2, t2, from, tag2, c, s))
TIMED(Wait, (MPI_Request *r, MPI_Status *s), (r, s))
TIMED(Waitall, (int n, MPI_Request *r, MPI_Status *s), (n, r, s))
TIMED(Waitany, (int n, MPI_Request *r, int *i, MPI_Status *s), (n, r, i, s))
TIMED(Waitsome, (int n, MPI_Request *r, int *m, int *i, MPI_Status *s), (n, r, m, i, s))
TIMED(Test, (MPI_Request *r, int *f, MPI_Status *s), (r, f, s))
TIMED(Testall, (int n, MPI_Request *r, int *f, MPI_Status *s), (n, r, f, s))
TIMED(Testany, (int n, MPI_Request *r, int *i, int *f, MPI_Status *s), (n, r, i, f, s))
TIMED(Testsome, (int n, MPI_Request *r, int *m, int *i, MPI_Status *s), (n, r, m, i, s))
TIMED(Barrier, (MPI_Comm c), (c))
TIMED(Bcast, (void *b, int n, type_t t, int root, MPI_Comm c), (b, n, t, root, c))
TIMED(Reduce, (const void *b, void *b2, int n, type_t t, MPI_Op op, int root, MPI_Comm c),
      (b, b2, n, t, op, root, c))
TIMED(Allreduce, (const void *b, void *b2, int n, type_t t, MPI_Op op, MPI_Comm c),
      (b, b2, n, t, op, c))
TIMED(Scan, (const void *b, void *b2, int n, type_t t, MPI_Op op, MPI_Comm c), (b, b2, n, t, op, c))
TIMED(Allgather, (const void *b, int n, type_t t, void *b2, int n2, type_t t2, MPI_Comm c),
      (b, n, t, b2, n2, t2, c))
TIMED(Alltoall, (const void *b, int n, type_t t, void *b2, int n2, type_t t2, MPI_Comm c),
      (b, n, t, b2, n2, t2, c))
/* clang-format on */

int MPI_Finalize(void)
{
    int rank, ranks;

    PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
    PMPI_Comm_size(MPI_COMM_WORLD, &ranks);
    PMPI_Allreduce(MPI_IN_PLACE, &spent, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0)
        printf("\ntime in MPI\t%.6g\n", spent / ranks * 1e6);
    fflush(stdout);
    return PMPI_Finalize();
}
