module mesh
contains
  subroutine refine(total)
    double precision, volatile :: total
    real :: now
    now = 0
    do while (now < 0.25)
      do i = 1, 500000
        total = total + i
      end do
      call cpu_time(now)
    end do
  end subroutine
end module

program solver
  use mesh
  double precision :: total = 0
  call refine(total)
end program
