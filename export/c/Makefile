# LITERT is the directory that contains libLiteRt: by default, that of the ai-edge-litert package of PYTHON.
PYTHON ?= python3
LITERT ?= $(shell "$(PYTHON)" -c 'import ai_edge_litert; print(*ai_edge_litert.__path__)')
OUT ?= caption
CFLAGS ?= -O2 -Wall -Wextra

$(OUT): caption.c litert.h
	$(CC) -std=c11 $(CFLAGS) caption.c -o "$@" -L"$(LITERT)" -Wl,-rpath,"$(LITERT)" -lLiteRt -lm
