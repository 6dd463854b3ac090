! What the Fortran jobs share. See job.h.
module job
  use mpi
  implicit none
  integer :: rank, ranks, ierr, step = -1
  logical :: fixed
  real(8) :: seconds, scale, noise, started
contains
  real(8) function argument(i)
    integer, intent(in) :: i
    character(32) :: word
    call get_command_argument(i, word)
    read (word, *) argument
  end function

  subroutine job_start()
    integer :: n, i
    call MPI_Init(ierr)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierr)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks, ierr)
    fixed = argument(1) > 0
    seconds = argument(2)
    scale = argument(3)
    noise = argument(4)
    call random_seed(size=n)
    call random_seed(put=[(int(argument(5)) + rank + 7919*i, i=1, n)])
  end subroutine

  logical function job_goes_on()
    real(8) :: spent(1)
    step = step + 1
    if (step == 0) call MPI_Barrier(MPI_COMM_WORLD, ierr)
    if (step == 0) started = MPI_Wtime()
    spent = MPI_Wtime() - started
    call MPI_Allreduce(MPI_IN_PLACE, spent, 1, MPI_REAL8, MPI_MAX, MPI_COMM_WORLD, ierr)
    job_goes_on = spent(1) < seconds
    if (rank == 0 .and. .not. job_goes_on) print '(a,i0,a,f0.6)', 'steps ', step, ' in ', MPI_Wtime() - started
  end function

  function new_field(n) result(x)
    integer, intent(in) :: n
    real(8) :: x(n)
    call random_number(x)
  end function

  subroutine relax(x)
    real(8), intent(inout) :: x(:)
    real(8) :: chance
    integer :: i
    call random_number(chance)
    do i = 1, int(size(x)*(1 - noise*chance))
      x(i) = 0.5d0 + 0.4d0*sin(x(i) + 1d-6*i)
    end do
  end subroutine
end module
