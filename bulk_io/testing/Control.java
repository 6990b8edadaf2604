import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.google.common.base.Throwables;
import java.io.*;
import java.net.*;
import java.nio.charset.StandardCharsets;
import java.nio.file.*;
import java.util.*;
import java.util.concurrent.ConcurrentHashMap;
import javax.management.*;
import javax.management.remote.*;
import org.apache.commons.lang3.ClassUtils;
import org.apache.cassandra.tools.*;

/**
 * Runs nodetool commands and JMX calls for the sandbox, so that none of them pays for a JVM start.
 * Each connection carries one line of JSON in each direction. See control.py.
 */
public class Control {
    static final ObjectMapper JSON = new ObjectMapper();
    static final Map<Integer, JMXConnector> CONNECTORS = new HashMap<>();
    static final Map<String, MBeanOperationInfo[]> OPERATIONS = new ConcurrentHashMap<>();
    static final InheritableThreadLocal<OutputStream> CONSOLE = new InheritableThreadLocal<>();

    public static void main(String[] args) throws IOException {
        tameNodeTool();
        try (ServerSocket server = new ServerSocket(0, 128, InetAddress.getLoopbackAddress())) {
            Path draft = Files.writeString(Path.of(args[0] + ".tmp"), "" + server.getLocalPort());
            Files.move(draft, Path.of(args[0]), StandardCopyOption.ATOMIC_MOVE);
            while (true) {
                Socket client = server.accept();
                new Thread(() -> serve(client)).start();
            }
        }
    }

    /** Some commands print to System.out or call System.exit, as if they owned the process. */
    @SuppressWarnings("removal")
    static void tameNodeTool() {
        PrintStream log = System.err;
        PrintStream console = new PrintStream(new OutputStream() {
            @Override public void write(int b) throws IOException {
                Objects.requireNonNullElse(CONSOLE.get(), log).write(b);
            }
        }, true, StandardCharsets.UTF_8);
        System.setOut(console);
        System.setErr(console);
        System.setSecurityManager(new SecurityManager() {
            @Override public void checkPermission(java.security.Permission permission) {}
            @Override public void checkExit(int status) {
                throw new IllegalStateException("exit status " + status);
            }
        });
    }

    static void serve(Socket client) {
        try (client) {
            Reader in = new InputStreamReader(client.getInputStream(), StandardCharsets.UTF_8);
            JsonNode request = JSON.readTree(new BufferedReader(in).readLine());
            Map<String, Object> answer = new HashMap<>();
            try {
                answer.put("value", request.has("bean") ? jmx(request) : nodetool(request));
            } catch (Exception e) {
                answer.put("error", Throwables.getRootCause(e).toString());
                answer.put("unreachable", e instanceof IOException);
            }
            client.getOutputStream().write(JSON.writeValueAsBytes(answer));
        } catch (IOException e) {
            e.printStackTrace();
        }
    }

    static Object nodetool(JsonNode request) {
        int port = request.get("port").asInt();
        INodeProbeFactory probes = new INodeProbeFactory() {
            public NodeProbe create(String host, int ignored) throws IOException {
                return new NodeProbe("127.0.0.1", port);
            }
            public NodeProbe create(String host, int ignored, String user, String password)
                    throws IOException {
                return create(host, ignored);
            }
        };
        ByteArrayOutputStream output = new ByteArrayOutputStream();
        CONSOLE.set(output);
        int status = new NodeTool(probes, new Output(System.out, System.err))
                .execute(JSON.convertValue(request.get("arguments"), String[].class));
        return Map.of("status", status, "output", output.toString(StandardCharsets.UTF_8));
    }

    static Object jmx(JsonNode request) throws Exception {
        MBeanServerConnection server = connect(request.get("port").asInt());
        ObjectName bean = new ObjectName(request.get("bean").asText());
        String name = request.get("name").asText();
        JsonNode arguments = request.get("arguments");
        if (arguments == null)
            return server.getAttribute(bean, name);
        for (MBeanOperationInfo operation : operations(server, bean)) {
            MBeanParameterInfo[] parameters = operation.getSignature();
            if (!operation.getName().equals(name) || parameters.length != arguments.size())
                continue;
            String[] types = new String[parameters.length];
            Object[] values = new Object[parameters.length];
            try {
                for (int i = 0; i < types.length; i++) {
                    types[i] = parameters[i].getType();
                    values[i] = JSON.convertValue(arguments.get(i), ClassUtils.getClass(types[i]));
                }
            } catch (IllegalArgumentException anotherOverload) {
                continue;
            }
            return server.invoke(bean, name, values, types);
        }
        throw new NoSuchMethodException(name + arguments);
    }

    /** Describing a bean costs more than most calls do, and beans of one type are alike. */
    static MBeanOperationInfo[] operations(MBeanServerConnection server, ObjectName bean)
            throws Exception {
        String type = bean.getDomain() + ":" + bean.getKeyProperty("type");
        if (!OPERATIONS.containsKey(type))
            OPERATIONS.put(type, server.getMBeanInfo(bean).getOperations());
        return OPERATIONS.get(type);
    }

    static synchronized MBeanServerConnection connect(int port) throws IOException {
        try {
            if (CONNECTORS.containsKey(port))
                CONNECTORS.get(port).getConnectionId();
        } catch (IOException nodeRestarted) {
            CONNECTORS.remove(port);
        }
        if (!CONNECTORS.containsKey(port)) {
            String url = "service:jmx:rmi:///jndi/rmi://127.0.0.1:" + port + "/jmxrmi";
            CONNECTORS.put(port, JMXConnectorFactory.connect(new JMXServiceURL(url)));
        }
        return CONNECTORS.get(port).getMBeanServerConnection();
    }
}
