! Chemistry is dear where the sun shines, and that moves from rank to rank. Fixed: columns are
! dealt out in turn. After https://github.com/geoschem/GCHP/issues/235
program sunlight
  use job
  integer, parameter :: columns = 24
  real(8), allocatable :: air(:)
  integer :: i, longitude
  call job_start()
  air = new_field(int(6000*scale))
  do while (job_goes_on())
    do i = 0, columns - 1
      longitude = merge(i*ranks + rank, rank*columns + i, fixed)
      call relax(air)
      if (modulo(longitude + step, columns*ranks) < 16) call photolysis()
    end do
  end do
  call MPI_Finalize(ierr)
contains
  subroutine photolysis()
    integer :: iteration
    do iteration = 1, 8
      call relax(air)
    end do
  end subroutine
end program
