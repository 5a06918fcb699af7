package main

import (
	"bytes"
	"database/sql"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"regexp"

	"github.com/lanebus/lanebus/idempotency"
)

const maxRequestBytes = 4096

var token = regexp.MustCompile(`^[!-~]{1,255}$`)

func (s *shop) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /orders", s.postOrder)
	mux.HandleFunc("GET /orders/{id}", s.getOrder)
	return mux
}

func (s *shop) postOrder(w http.ResponseWriter, r *http.Request) {
	// With more than one caller, put the authenticated one's name before the key.
	key := r.Header.Get(idempotency.Header)
	if !token.MatchString(key) {
		refuse(w, http.StatusBadRequest, "the Idempotency-Key header must be 1 to 255 visible ASCII characters")
		return
	}
	wanted, err := readOrder(http.MaxBytesReader(w, r.Body, maxRequestBytes))
	if err != nil {
		refuse(w, http.StatusBadRequest, err.Error())
		return
	}
	switch order, isNew, err := s.place(r.Context(), key, wanted); {
	case errors.Is(err, errKeyReused):
		refuse(w, http.StatusUnprocessableEntity, err.Error())
	case err != nil:
		unavailable(w, r, err)
	case isNew:
		w.Header().Set("Location", "/orders/"+order.ID)
		reply(w, http.StatusCreated, order)
	default:
		reply(w, http.StatusOK, order)
	}
}

func readOrder(body io.Reader) (order Order, err error) {
	text, err := io.ReadAll(body)
	if err == nil {
		err = json.Unmarshal(bytes.TrimPrefix(text, []byte("\uFEFF")), &order) // some editors save that mark
	}
	if err == nil {
		err = order.check()
	}
	return order, err
}

func (s *shop) getOrder(w http.ResponseWriter, r *http.Request) {
	id := r.PathValue("id")
	switch found, err := s.find(r.Context(), id); {
	case errors.Is(err, sql.ErrNoRows), !token.MatchString(id):
		refuse(w, http.StatusNotFound, "there is no such order")
	case err != nil:
		unavailable(w, r, err)
	default:
		reply(w, http.StatusOK, found)
	}
}

func unavailable(w http.ResponseWriter, r *http.Request, err error) {
	slog.ErrorContext(r.Context(), "a request failed", "route", r.Pattern, "error", err)
	refuse(w, http.StatusServiceUnavailable, "send the same request again later")
}

func refuse(w http.ResponseWriter, code int, reason string) {
	reply(w, code, map[string]string{"error": reason})
}

func reply[T any](w http.ResponseWriter, code int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(body) // it fails only if the caller has gone
}
