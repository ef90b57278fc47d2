/* values.h: gives the nodes of a graph just enough values for a server to go on.
 *
 * Logits and routers' scores are drawn. Whatever follows from those and from inputs alone, such as
 * the best ids, is computed by ggml's CPU backend. All other nodes keep what their memory held. */
#pragma once
#include <ggml-backend.h>

/* `cpu` is a backend for this file alone. */
void values_start(ggml_backend_t cpu);
void values_fill_on_card(struct ggml_cgraph *graph);
/* Computes every node but products and attention, which give zeros. */
void values_fill_on_host(struct ggml_cgraph *graph);

bool values_is_work(const struct ggml_tensor *node);
