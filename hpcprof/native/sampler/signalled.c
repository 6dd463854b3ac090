/* Taking the samples that native/ticker sends, where the kernel refuses perf_event_open. */
#include "sampler.h"

#include <sys/socket.h>
#include <sys/un.h>

#define FRESH_NS 1000000

int signalled_open(const char *address)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    int bytes = snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "%s", address);
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0);
    setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int));
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)bytes);
    return bind(fd, (struct sockaddr *)&name, size) ? -1 : fd;
}

static void take(const struct signalled *head, const uint8_t *stack, size_t bytes, pid_t pid)
{
    struct process *process = process_of(pid);
    if (!process || !head->cpu_ns)
        return;
    if (process->started_ns != head->started_ns) {
        process->started_ns = head->started_ns;
        process_forget_code(process);
        process_read_maps(process);
    }
    int is_fresh = now_ns() - head->at_ns < FRESH_NS;
    totals_add(&(struct sample){process, (pid_t)head->tid, head->at_ns, head->cpu_ns,
                                {head->registers, stack, bytes, is_fresh}});
}

void signalled_drain(int fd)
{
    static struct {
        struct signalled head;
        uint8_t stack[COPIED_STACK_BYTES];
    } message;
    for (int i = 0; i < 64; i++) { /* then the recorder gets a turn */
        union {
            struct cmsghdr header;
            char space[CMSG_SPACE(sizeof(struct ucred))];
        } control = {0};
        struct iovec body = {&message, sizeof message};
        struct msghdr envelope = {.msg_iov = &body, .msg_iovlen = 1, .msg_control = &control,
                                  .msg_controllen = sizeof control};
        ssize_t bytes = recvmsg(fd, &envelope, 0);
        if (bytes < 0)
            return;
        struct ucred sender; /* an abstract socket is open to every user of the node */
        memcpy(&sender, CMSG_DATA(&control.header), sizeof sender);
        if ((size_t)bytes >= sizeof message.head && sender.pid && sender.uid == getuid())
            take(&message.head, message.stack, (size_t)bytes - sizeof message.head, sender.pid);
    }
}
