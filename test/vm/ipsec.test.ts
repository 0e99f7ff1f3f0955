// IPsec with ESP and XFRM interfaces in the kernel, against stock strongSwan.
import { testIpsecRouting } from "../support/ipsec-routing.ts";

testIpsecRouting("kernel");
