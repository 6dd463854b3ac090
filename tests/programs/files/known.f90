! Writes 100,000 bytes of text and 1 MiB of binary, and reads both back.
program known
  implicit none
  integer :: i, number
  real(8), save :: block(131072) = 1
  open(10, file='text.txt')
  open(11, file='binary.dat', form='unformatted', access='stream')
  do i = 1, 10000
    write(10, '(I9)') i
  end do
  write(11) block
  close(10)
  close(11)
  open(10, file='text.txt', action='read')
  open(11, file='binary.dat', form='unformatted', access='stream', action='read')
  do i = 1, 10000
    read(10, *) number
  end do
  read(11) block
end program
