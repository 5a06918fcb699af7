package consume

import (
	"cmp"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"os"
)

// spoolFileBytes is when the spool starts another file, so that what has been read frees its space.
// A large spool has larger files, a quarter of what it holds, or it could use up the descriptors.
const spoolFileBytes = 32 << 20

// spool is a first-in, first-out store of bodies in temporary files. The broker still has
// every one, so nothing is synced, and no file or key outlives the process.
type spool struct {
	bodies    []spooledBody
	last      *spoolFile // the one being written; nil if it has been read to its end
	sealed    []byte
	held      int64 // bytes
	fileBytes int64 // 0 means spoolFileBytes
}

type spoolFile struct {
	*os.File
	cipher cipher.AEAD
	named  bool // the system cannot remove an open file
	size   int64
	unread int
}

type spooledBody struct {
	file   *spoolFile
	offset int64
	size   int
}

func newSpoolFile() (*spoolFile, error) {
	key := make([]byte, 32)
	_, _ = rand.Read(key) // it never fails
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	if err != nil {
		return nil, err
	}
	file, err := os.CreateTemp("", "lanebus-prefetch-")
	if err != nil {
		return nil, err
	}
	return &spoolFile{File: file, cipher: aead, named: os.Remove(file.Name()) != nil}, nil
}

func (s *spool) push(body []byte) (err error) {
	if s.last == nil || s.last.size >= max(cmp.Or(s.fileBytes, spoolFileBytes), s.held/4) {
		if s.last, err = newSpoolFile(); err != nil {
			return err
		}
	}
	file := s.last
	file.unread++
	s.sealed = file.cipher.Seal(s.sealed[:0], nil, body, nil)
	if _, err := file.WriteAt(s.sealed, file.size); err != nil {
		s.free(file)
		return err
	}
	s.bodies = append(s.bodies, spooledBody{file: file, offset: file.size, size: len(s.sealed)})
	file.size += int64(len(s.sealed))
	s.held += int64(len(s.sealed))
	return nil
}

func (s *spool) pop() ([]byte, error) {
	first := s.bodies[0]
	s.bodies, s.held = s.bodies[1:], s.held-int64(first.size)
	defer s.free(first.file)
	sealed := make([]byte, first.size)
	if _, err := first.file.ReadAt(sealed, first.offset); err != nil {
		return nil, err
	}
	return first.file.cipher.Open(sealed[:0], nil, sealed, nil)
}

// free gives up one body's part of a file.
func (s *spool) free(file *spoolFile) {
	if file.unread--; file.unread > 0 {
		return
	}
	if _ = file.Close(); file.named { // nothing in it is needed any more
		_ = os.Remove(file.Name())
	}
	if s.last == file {
		s.last, s.sealed = nil, nil
	}
}

func (s *spool) close() {
	for _, body := range s.bodies {
		s.free(body.file)
	}
	s.bodies, s.held = nil, 0
}
