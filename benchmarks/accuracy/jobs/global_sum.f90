! To sum one number from each tile, a large array that is nearly all zeros is reduced.
! Fixed: only the number is. After https://github.com/MITgcm/MITgcm/issues/385
program global_sum
  use job
  real(8), allocatable :: ocean(:), tiles(:), totals(:)
  call job_start()
  ocean = new_field(100000)
  allocate (tiles(merge(1, int(700000*scale), fixed)), source=0d0)
  totals = tiles
  do while (job_goes_on())
    call relax(ocean)
    tiles(min(rank + 1, size(tiles))) = ocean(1)
    call MPI_Allreduce(tiles, totals, size(tiles), MPI_REAL8, MPI_SUM, MPI_COMM_WORLD, ierr)
  end do
  call MPI_Finalize(ierr)
end program
