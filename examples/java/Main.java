// java Main.java [URL]
//
// Gives strings TensorFlow's hash buckets, and reads them from a .npy, with nothing but the JDK.

import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.LongBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;

public class Main {
    public static void main(String[] args) throws Exception {
        String url = args.length > 0 ? args[0] : "http://127.0.0.1:8000";
        String body = """
            {"input": ["Hello", "TensorFlow", "2.x"], "scheme": "tensorflow", "mod_by": 3}""";
        HttpRequest request = HttpRequest.newBuilder(URI.create(url + "/v1/hash_bucket"))
            .header("Content-Type", "application/json")
            .header("Accept", "application/x-npy")
            .POST(HttpRequest.BodyPublishers.ofString(body))
            .build();
        HttpResponse<byte[]> response =
            HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofByteArray());
        if (response.statusCode() != 200) {
            throw new IllegalStateException(new String(response.body(), StandardCharsets.UTF_8));
        }
        System.out.println(Arrays.toString(int64s(response.body())));
    }

    /** A .npy of version 1 has its header's length at byte 8, then the header, then the data. */
    static long[] int64s(byte[] npy) {
        ByteBuffer bytes = ByteBuffer.wrap(npy).order(ByteOrder.LITTLE_ENDIAN);
        LongBuffer data = bytes.position(10 + Short.toUnsignedInt(bytes.getShort(8))).asLongBuffer();
        long[] values = new long[data.remaining()];
        data.get(values);
        return values;
    }
}
