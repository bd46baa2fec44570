/* A stand-in for a Video4Linux camera, for LD_PRELOAD. It is no camera: it answers the ioctls that FFmpeg's v4l2.c
 * makes on /dev/zero, whose mappings serve as its buffers and really vanish when they are unmapped.
 *
 * In the folder $STAND_IN, "frame.yuyv" and "frame.mjpg" are what it shows. While "unplugged" or "stalled" exists it is
 * just that. It appends what it is set to, and each stop, to "log". It has 64 x 48 and 32 x 24 pixels.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/videodev2.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { BUFFERS = 8, LENGTH = 1 << 20 };
static struct v4l2_pix_format format;
static void *buffers[BUFFERS];
static int queued[BUFFERS], streaming;
static double last_frame;

static const char *in_folder(const char *name) {
    static __thread char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("STAND_IN"), name);
    return path;
}

static int is(const char *state) { return access(in_folder(state), F_OK) == 0; }

static int is_camera(int descriptor) {
    struct stat own, zero;
    return !fstat(descriptor, &own) && !stat("/dev/zero", &zero) && S_ISCHR(own.st_mode) && own.st_rdev == zero.st_rdev;
}

static void note(const char *pattern, ...) {
    FILE *log = fopen(in_folder("log"), "a");
    va_list values;
    va_start(values, pattern);
    vfprintf(log, pattern, values);
    va_end(values);
    fclose(log);
}

static int fail(int code) { return errno = code, -1; }

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static int dequeue(int descriptor, struct v4l2_buffer *buffer) {
    while (is("stalled") || now() < last_frame + 0.02) {
        if (fcntl(descriptor, F_GETFL) & O_NONBLOCK) return fail(EAGAIN);
        usleep(1000);
    }
    for (int index = 0; index < BUFFERS; index++) {
        if (!queued[index]) continue;
        FILE *frame = fopen(in_folder(format.pixelformat == V4L2_PIX_FMT_MJPEG ? "frame.mjpg" : "frame.yuyv"), "rb");
        buffer->bytesused = fread(buffers[index], 1, LENGTH, frame);
        fclose(frame);
        last_frame = now(), queued[index] = 0, buffer->index = index;
        buffer->timestamp = (struct timeval){(long)last_frame, (last_frame - (long)last_frame) * 1e6};
        return 0;
    }
    return fail(EINVAL);
}

static int answer(int descriptor, unsigned request, void *argument) {
    struct v4l2_pix_format *asked = &((struct v4l2_format *)argument)->fmt.pix;
    struct v4l2_captureparm *rate = &((struct v4l2_streamparm *)argument)->parm.capture;
    struct v4l2_buffer *buffer = argument;
    if (request == VIDIOC_STREAMOFF) return streaming = 0, note("off\n"), 0;
    if (is("unplugged")) return fail(ENODEV);
    if (!format.width) format = (struct v4l2_pix_format){64, 48, V4L2_PIX_FMT_MJPEG, V4L2_FIELD_NONE};
    switch (request) {
    case VIDIOC_QUERYCAP:
        return ((struct v4l2_capability *)argument)->capabilities = V4L2_CAP_VIDEO_CAPTURE | V4L2_CAP_STREAMING, 0;
    case VIDIOC_G_INPUT: return *(int *)argument = 0;
    case VIDIOC_ENUMINPUT: return 0;
    case VIDIOC_S_FMT:
        if (streaming) return fail(EBUSY);
        if (asked->pixelformat == V4L2_PIX_FMT_MJPEG || asked->pixelformat == V4L2_PIX_FMT_YUYV)
            format.pixelformat = asked->pixelformat;
        format.width = asked->width == 32 ? 32 : 64, format.height = format.width * 3 / 4;
        /* fall through */
    case VIDIOC_G_FMT: return *asked = format, 0;
    case VIDIOC_G_PARM:
        return *rate = (struct v4l2_captureparm){V4L2_CAP_TIMEPERFRAME, 0, {1, 50}}, 0;
    case VIDIOC_S_PARM: return note("rate %u\n", rate->timeperframe.denominator / rate->timeperframe.numerator), 0;
    case VIDIOC_REQBUFS: return ((struct v4l2_requestbuffers *)argument)->count = BUFFERS, 0;
    case VIDIOC_QUERYBUF: return buffer->length = LENGTH, buffer->m.offset = buffer->index * LENGTH, 0;
    case VIDIOC_QBUF: return queued[buffer->index] = 1, 0;
    case VIDIOC_DQBUF: return dequeue(descriptor, buffer);
    case VIDIOC_STREAMON:
        return streaming = 1, note("on %.4s %ux%u\n", (char *)&format.pixelformat, format.width, format.height), 0;
    }
    return fail(ENOTTY);
}

int ioctl(int descriptor, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if (_IOC_TYPE(request) == 'V' && is_camera(descriptor)) return answer(descriptor, request, argument);
    return ((int (*)(int, unsigned long, void *))dlsym(RTLD_NEXT, "ioctl"))(descriptor, request, argument);
}

void *mmap64(void *place, size_t length, int protection, int flags, int descriptor, off64_t offset) {
    typeof(&mmap64) real = dlsym(RTLD_NEXT, "mmap64");
    if (length != LENGTH || descriptor < 0 || !is_camera(descriptor))
        return real(place, length, protection, flags, descriptor, offset);
    return buffers[offset / LENGTH] = real(place, length, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

void *mmap(void *, size_t, int, int, int, off_t) __attribute__((alias("mmap64")));
