package servers

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"syscall"
)

func dieWithParent(attributes *syscall.SysProcAttr) { attributes.Pdeathsig = syscall.SIGKILL }

func childrenByParent() map[int][]int {
	children := map[int][]int{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if _, parent, ok := status(pid); ok {
				children[parent] = append(children[parent], pid)
			}
		}
	}
	return children
}

// alive counts a zombie as dead: in a container nobody may ever reap it.
func alive(pid int) bool {
	state, _, ok := status(pid)
	return ok && state != "Z"
}

func status(pid int) (state string, parent int, ok bool) {
	line, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return "", 0, false
	}
	// The fields follow the program's name, which may itself hold parentheses.
	_, err = fmt.Sscan(string(line[bytes.LastIndexByte(line, ')')+1:]), &state, &parent)
	return state, parent, err == nil
}
