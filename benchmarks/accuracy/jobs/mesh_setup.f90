! Healthy: rank 0 prepares the mesh alone, once. Then one rank has 5% more cells than the others.
program mesh_setup
  use job
  real(8), allocatable :: cells(:)
  call job_start()
  cells = new_field(int(300000*scale*merge(1.05, 1.0, rank == 1)))
  started = MPI_Wtime()
  do while (rank == 0 .and. MPI_Wtime() - started < seconds/8)
    call relax(cells)
  end do
  call MPI_Bcast(cells, 100000, MPI_REAL8, 0, MPI_COMM_WORLD, ierr)
  do while (job_goes_on())
    call relax(cells)
  end do
  call MPI_Finalize(ierr)
end program
