! Rank 0 writes the surface as text, while the others wait. Fixed: an unformatted file.
! After https://github.com/fengyanshi/FUNWAVE-TVD/pull/20
program ascii_fields
  use job
  real(8), allocatable :: water(:)
  integer :: n
  call job_start()
  water = new_field(500000)
  n = int(40000*scale)
  if (rank == 0) open (10, file='eta.out', form=merge('unformatted', 'formatted  ', fixed))
  do while (job_goes_on())
    call relax(water)
    if (rank /= 0 .or. mod(step, 4) /= 0) cycle
    if (fixed) write (10) water(:n)
    if (.not. fixed) write (10, '(8es16.7)') water(:n)
  end do
  call MPI_Finalize(ierr)
end program
