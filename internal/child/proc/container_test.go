package proc

import (
	"strings"
	"testing"
)

func TestWhichCommandsRunAContainer(t *testing.T) {
	for _, c := range []struct{ line, engine, marked string }{
		{"/bin/docker run -i --rm image", "/bin/docker", "run --name ID -i --rm image"},
		{"Docker.exe container run image run", "Docker.exe", "container run --name ID image run"},
		{"docker --context run -D -Hunix://x run i", "docker --context run -D -Hunix://x", "--context run -D -Hunix://x run --name ID i"},
		{"podman --remote --url=u run --name=mine i", "podman --remote --url=u", "--remote --url=u run --label ID --name=mine i"},
		{"docker compose -f c.yml run --rm db", "docker", "compose -f c.yml run --name ID --rm db"},
		{"sudo -n docker run i", "sudo -n docker", "-n docker run --name ID i"},
		{"sudo -g docker docker run i", "sudo -g docker docker", "-g docker docker run --name ID i"},
		{"env DOCKER_CONFIG=/etc/docker docker run i", "env DOCKER_CONFIG=/etc/docker docker", "DOCKER_CONFIG=/etc/docker docker run --name ID i"},
		{"sudo docker exec theirs docker run i", "", "docker exec theirs docker run i"},
		{"docker exec -i theirs run", "", "exec -i theirs run"},
		{"docker mcp gateway run", "", "mcp gateway run"},
		{"npx docker run", "", "docker run"},
		{"docker --host", "", "--host"},
		{"docker", "", ""},
	} {
		words := strings.Fields(c.line)
		found, args := containerOf(words[0], words[1:], nil, "")
		engine, marked := "", strings.Join(args, " ")
		if found != nil {
			engine, marked = strings.Join(found.engine, " "), strings.Replace(marked, found.name+found.label, "ID", 1)
		}
		if engine != c.engine || marked != c.marked {
			t.Errorf("%s: the engine is %q, and the arguments are %q", c.line, engine, marked)
		}
	}
}
