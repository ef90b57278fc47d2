/* image_verdicts.c: the latest verdicts, and one input. */
#include "engine/image_verdicts.h"

#include "base/mem.h"
#include "base/os.h"

enum { MAX_VERDICTS = 1024 };

struct image_verdicts {
    const image_encoder *encoder;
    os_monitor *monitor; /* guards the rest */
    image_name kept_name;
    encoder_input *kept; /* or NULL */
    size_t n_added;
    image_verdict verdicts[MAX_VERDICTS]; /* a ring */
};

image_verdicts *image_verdicts_create(const image_encoder *e) {
    image_verdicts *c = mem_alloc(1, sizeof *c);
    if (c == NULL || (c->monitor = os_monitor_create()) == NULL) {
        mem_free(c);
        return NULL;
    }
    c->encoder = e;
    return c;
}

void image_verdicts_destroy(image_verdicts *c) {
    if (c != NULL) {
        c->encoder->verbs->discard(c->encoder, c->kept);
        os_monitor_destroy(c->monitor);
        mem_free(c);
    }
}

encoder_input *image_verdicts_take_input(image_verdicts *c, image_name name) {
    os_monitor_lock(c->monitor);
    encoder_input *input = image_name_equal(c->kept_name, name) ? c->kept : NULL;
    c->kept = input != NULL ? NULL : c->kept;
    os_monitor_unlock(c->monitor);
    return input;
}

bool image_verdicts_recall(image_verdicts *c, image_verdict *v) {
    bool is_known = false;
    os_monitor_lock(c->monitor);
    for (size_t i = size_min(c->n_added, MAX_VERDICTS); !is_known && i-- > 0;) {
        is_known = image_name_equal(c->verdicts[i].name, v->name);
        if (is_known) {
            *v = c->verdicts[i];
        }
    }
    os_monitor_unlock(c->monitor);
    return is_known;
}

void image_verdicts_add(image_verdicts *c, const image_verdict *v, encoder_input *input) {
    os_monitor_lock(c->monitor);
    c->verdicts[c->n_added++ % MAX_VERDICTS] = *v;
    encoder_input *replaced = input != NULL ? c->kept : NULL;
    if (input != NULL) {
        c->kept = input;
        c->kept_name = v->name;
    }
    os_monitor_unlock(c->monitor);
    c->encoder->verbs->discard(c->encoder, replaced);
}
