! Healthy: an iterative solver with short steps, and two dot products in each.
program krylov
  use job
  real(8), allocatable :: x(:)
  real(8) :: dot(1)
  integer :: half
  call job_start()
  x = new_field(int(20000*scale))
  do while (job_goes_on())
    do half = 1, 2
      call relax(x)
      dot = dot_product(x, x)
      call MPI_Allreduce(MPI_IN_PLACE, dot, 1, MPI_REAL8, MPI_SUM, MPI_COMM_WORLD, ierr)
    end do
  end do
  call MPI_Finalize(ierr)
end program
