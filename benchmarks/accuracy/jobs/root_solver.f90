! Rank 0 alone solves for the field, while the others wait for it. Fixed: each solves its part.
! After https://github.com/fmihpc/vlasiator/issues/108, where the field solver is badly shared.
program root_solver
  use job
  real(8), allocatable :: particles(:), field(:)
  integer :: n
  call job_start()
  n = int(500000*scale)
  particles = new_field(200000)
  field = new_field(n)
  do while (job_goes_on())
    call relax(particles)
    if (fixed) then
      call solve_field(field(:n/ranks))
    else if (rank == 0) then
      call solve_field(field)
    end if
    call MPI_Bcast(field, 1000, MPI_REAL8, 0, MPI_COMM_WORLD, ierr)
  end do
  call MPI_Finalize(ierr)
contains
  subroutine solve_field(part)
    real(8) :: part(:)
    call relax(part)
  end subroutine
end program
